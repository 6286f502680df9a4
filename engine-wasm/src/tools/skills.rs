//! Skills: folders of instructions that the model loads by name.

use nexus_contract::events::{Event, SkillList, SkillSummary};

use super::skill_folders::{self, MAX_DEPTH, SkillFolder};
use super::{Action, FrontMatter, Parameter, Tool, ToolKind, Toolbox};
use crate::context::Context;
use crate::host::Host;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

/// The longest description that is taken from the body.
const MAX_DESCRIPTION_BYTES: usize = 1024;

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
    /// Its folder, as the file tools and commands name it.
    location: String,
    /// That lies outside the folder that was scanned.
    is_linked: bool,
}

impl Plugin for Skills {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        let skills = self.discover(boot)?;
        let discovered = SkillList {
            skills: skills.iter().map(Skill::summary).collect(),
        };
        boot.emit(&Event::SkillDiscover(discovered));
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

impl Skills {
    fn discover(&self, boot: &mut Boot) -> Result<Vec<Skill>, Invalid> {
        if self.scan_paths.is_empty() {
            boot.warn(
                "scan_paths",
                "is empty, so there are no skills; name the folders that hold them",
            );
        }
        let mut skills: Vec<Skill> = Vec::new();
        for (index, path) in self.scan_paths.iter().enumerate() {
            let key = format!("scan_paths[{index}]");
            // Opening it also puts it in the tools' reach, where no grant but `--allow-all` does.
            if boot
                .if_present(&key, boot.host.open_root(path, false))?
                .is_none()
            {
                continue;
            }
            let scan = skill_folders::scan(&**boot.host, path);
            scan.warnings
                .iter()
                .for_each(|warning| boot.warn(&key, warning));
            if scan.found.is_empty() {
                boot.warn(
                    &key,
                    format!("found no SKILL.md in {path}, down to {MAX_DEPTH} levels"),
                );
            }
            for found in &scan.found {
                match Skill::load(&**boot.host, path, found) {
                    Ok(skill) if self.disabled_skills.contains(&skill.name) => {}
                    Ok(skill) if skills.iter().any(|earlier| earlier.name == skill.name) => {}
                    Ok(skill) => skills.push(skill),
                    Err(warning) => boot.warn(&key, warning),
                }
            }
        }
        Ok(skills)
    }
}

impl Skill {
    fn load(host: &dyn Host, scan_path: &str, found: &SkillFolder) -> Result<Self, String> {
        let path = format!("{}/{}", found.trail, found.file);
        let text = host
            .read_text(&path)
            .map_err(|refusal| skill_folders::explain(&path, refusal))?;
        let front = FrontMatter::of(&text);
        if front.is_unclosed() {
            return Err(format!(
                "skipped {path}: its front matter has no closing --- line"
            ));
        }
        let first_line = || {
            let line = front
                .body
                .lines()
                .map(|line| line.trim_start_matches('#').trim())
                .find(|line| !line.is_empty())?;
            Some(line[..line.floor_char_boundary(MAX_DESCRIPTION_BYTES)].to_owned())
        };
        let description = front
            .text("description")
            .or_else(first_line)
            .ok_or_else(|| format!("skipped {path}: it has no description and no text"))?;
        let mut parts = found.location.split('/').chain(found.trail.split('/'));
        let folder_name = parts.rfind(|part| !matches!(*part, "" | "." | ".." | "~"));
        let is_personal = ["~/.nexus", "~/.agents"]
            .iter()
            .any(|home| scan_path.starts_with(home));
        Ok(Self {
            name: front
                .text("name")
                .unwrap_or_else(|| folder_name.unwrap_or("skill").to_owned()),
            description,
            scope: if is_personal { "user" } else { "project" },
            body: front.body.trim().to_owned(),
            location: found.location.clone(),
            is_linked: found.is_linked,
        })
    }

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
        if self.is_linked {
            drop(context.host().open_root(&self.location, false));
        }
        let location = Text::ours("The skill's paths, such as scripts/ and references/, start at ")
            .then_given(&self.location);
        let resources = skill_folders::resources(context.host(), &self.location)
            .into_iter()
            .map(Text::given);
        let parts = [
            location.within("location"),
            Text::lines(resources).within("resources"),
            Text::cdata(&self.body).within("body"),
        ];
        let content = self.element(
            "skill_content",
            &Text::lines(parts.into_iter().filter(|part| !part.is_empty())),
        );
        let mut active = context.shared.skills.borrow_mut();
        if (active.len() as u64) < max_active && active.iter().all(|(name, _)| *name != self.name) {
            active.push((self.name.clone(), content.clone()));
        }
        context.emit(Event::SkillLoaded(self.summary()));
        content
    }
}
