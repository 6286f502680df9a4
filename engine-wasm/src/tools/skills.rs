//! Skills: folders of instructions that the model loads by name.

use std::collections::VecDeque;

use nexus_contract::events::{Event, Place, SkillList, SkillSummary};
use serde::Deserialize;

use super::{Action, Parameter, Tool, ToolKind, Toolbox};
use crate::context::Context;
use crate::host::{Entry, Host, Root};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const MAX_DEPTH: usize = 4;
const MAX_FOLDERS: usize = 2000;
const SKIPPED: [&str; 3] = ["node_modules", "vendor", "__pycache__"];
const RESOURCE_FOLDERS: [&str; 3] = ["scripts", "references", "assets"];

settings! {
    /// Finds `SKILL.md` files, and offers `activate_skill` if there are any.
    pub struct Skills {
        /// Folders to search, four levels deep. Each needs `--allow-read`.
        scan_paths: Vec<String>,
        /// How many activated skills stay in the system prompt.
        max_active_skills: u64 = 10,
        /// Lists the skills in the system prompt.
        catalog_in_system_prompt: bool = true,
        disabled_skills: Vec<String>,
    }
    no_effect { trust_project: String, }
}

struct Skill {
    name: String,
    description: String,
    scope: &'static str,
    body: String,
    resources: Vec<String>,
}

impl Plugin for Skills {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        let mut skills: Vec<Skill> = Vec::new();
        for (index, path) in self.scan_paths.iter().enumerate() {
            let key = format!("scan_paths[{index}]");
            let Some(root) = boot.if_present(&key, boot.host.open_root(path, false))? else {
                continue;
            };
            for folder in skill_folders(&**boot.host, root) {
                match load(&**boot.host, root, path, &folder) {
                    Ok(skill) if self.disabled_skills.contains(&skill.name) => {}
                    Ok(skill) if skills.iter().any(|earlier| earlier.name == skill.name) => {}
                    Ok(skill) => skills.push(skill),
                    Err(cause) => boot.warn(&key, format!("skipped {folder}/SKILL.md: {cause}")),
                }
            }
        }
        let discovered = SkillList {
            skills: skills.iter().map(Skill::summary).collect(),
        };
        boot.journal
            .emit(Place::default(), &Event::SkillDiscover(discovered));
        if skills.is_empty() {
            return Ok(());
        }
        if self.catalog_in_system_prompt {
            let listing = Text::lines(skills.iter().map(|skill| {
                skill.element(
                    "skill",
                    &Text::element("description", &[], &Text::given(&skill.description)),
                )
            }));
            boot.sections.push((
                "nexus.skills",
                Text::element("available_skills", &[], &listing),
            ));
        }
        let names = skills.iter().map(|skill| skill.name.clone()).collect();
        let parameter =
            Parameter::required("name", "string", "The skill to load.").one_of_given(names);
        let about =
            "Load a skill's full instructions. Do this before a task that the skill covers.";
        toolbox.add(Tool::new(
            ToolKind::Internal,
            "activate_skill",
            &Text::ours(about),
            [parameter],
            async move |call| {
                let name = call.arguments.required("name")?;
                let skill = skills
                    .iter()
                    .find(|skill| skill.name == name)
                    .ok_or_else(|| format!("there is no skill {name:?}"))?;
                Ok(Action::output(
                    skill.activate(call.context, self.max_active_skills),
                ))
            },
        ));
        Ok(())
    }
}

impl Skill {
    fn element(&self, tag: &str, body: &Text) -> Text {
        Text::element(tag, &[("name", &self.name), ("scope", self.scope)], body)
    }

    fn summary(&self) -> SkillSummary {
        SkillSummary {
            name: self.name.clone(),
            description: self.description.clone(),
            scope: self.scope.to_owned(),
        }
    }

    fn activate(&self, context: &Context, max_active: u64) -> Text {
        context.emit(Event::SkillActivate(self.summary()));
        let resources = Text::element(
            "resources",
            &[],
            &Text::lines(self.resources.iter().map(Text::given)),
        );
        let body = Text::element("body", &[], &Text::cdata(&self.body));
        let content = self.element(
            "skill_content",
            &Text::lines(
                (!self.resources.is_empty())
                    .then_some(resources)
                    .into_iter()
                    .chain([body]),
            ),
        );
        let mut active = context.shared.skills.borrow_mut();
        if (active.len() as u64) < max_active && active.iter().all(|(name, _)| *name != self.name) {
            active.push((self.name.clone(), content.clone()));
        }
        context.emit(Event::SkillLoaded(self.summary()));
        content
    }
}

fn skill_folders(host: &dyn Host, root: Root) -> Vec<String> {
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([(".".to_owned(), 0)]));
    for _ in 0..MAX_FOLDERS {
        let Some((folder, depth)) = pending.pop_front() else {
            break;
        };
        let entries = host.entries(root, &folder).unwrap_or_default();
        let searched = |entry: &&Entry| {
            entry.is_dir && !entry.name.starts_with('.') && !SKIPPED.contains(&entry.name.as_str())
        };
        if entries.iter().any(|entry| entry.name == "SKILL.md") {
            found.push(folder);
        } else if depth < MAX_DEPTH {
            pending.extend(
                entries
                    .iter()
                    .filter(searched)
                    .map(|entry| (format!("{folder}/{}", entry.name), depth + 1)),
            );
        }
    }
    found.sort();
    found
}

fn load(host: &dyn Host, root: Root, scan_path: &str, folder: &str) -> Result<Skill, String> {
    #[derive(Deserialize)]
    struct FrontMatter {
        name: String,
        description: String,
    }

    let text = host
        .read_text(&format!("{scan_path}/{folder}/SKILL.md"))
        .map_err(|_| "it cannot be read")?;
    let parts = text
        .trim_start()
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"));
    let (front, body) = parts.ok_or("it must start with front matter between --- lines")?;
    let FrontMatter { name, description } =
        serde_yaml::from_str(front).map_err(|error| error.to_string())?;
    if name.is_empty() || description.is_empty() {
        return Err("its name and description must not be empty".to_owned());
    }
    let resources = RESOURCE_FOLDERS.iter().flat_map(|inner| {
        let entries = host
            .entries(root, &format!("{folder}/{inner}"))
            .unwrap_or_default();
        entries
            .into_iter()
            .filter(|entry| !entry.is_dir)
            .map(move |entry| format!("{inner}/{}", entry.name))
    });
    let personal = ["~/.nexus", "~/.agents"]
        .iter()
        .any(|home| scan_path.starts_with(home));
    let scope = if personal { "user" } else { "project" };
    Ok(Skill {
        name,
        description,
        scope,
        body: body.trim().to_owned(),
        resources: resources.collect(),
    })
}
