//! The skills that a task keeps in its container. As in Harbor, the agent is told where each is, and
//! reads the ones that it wants.

use std::path::Path;
use std::time::Duration;

use nexus_base::folder::parse_yaml;
use nexus_base::{Deadline, Folder, shorten};
use nexus_environment::Container;
use serde::{Deserialize, Serialize};

const FILE: &str = "SKILL.md";
const MAX_SKILLS: usize = 200;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 2 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Skill {
    name: String,
    description: String,
    #[serde(skip_deserializing)]
    location: String,
}

/// What to add to the instruction, or `None` if the folder has no skill.
pub fn listing(container: &Container, path: &Path) -> Option<String> {
    let path = container.workdir().join(path);
    let folder = Folder::opened(
        container
            .folder_to_read(&path, Deadline::after(TIMEOUT))
            .ok()?,
        &path,
    );
    let read = || {
        let names = folder.subfolders().into_iter().take(MAX_SKILLS);
        anyhow::Ok(Vec::from_iter(
            names.filter_map(|name| line_for(&folder.join(name))),
        ))
    };
    let lines = container.as_root(read).ok().filter(|it| !it.is_empty())?;
    Some(format!(
        "\n\nThese skills are on the machine. Before you do work that one covers, read the file at its location.\n<available_skills>\n{}\n</available_skills>",
        lines.join("\n")
    ))
}

fn line_for(folder: &Folder) -> Option<String> {
    let (text, path) = (
        folder.text(FILE, MAX_FILE_BYTES).ok()?,
        folder.path().join(FILE),
    );
    let (front_matter, _) = text.strip_prefix("---")?.split_once("\n---")?;
    let mut skill: Skill = parse_yaml(front_matter, &path).ok()?;
    shorten(&mut skill.name, MAX_FIELD_BYTES);
    shorten(&mut skill.description, MAX_FIELD_BYTES);
    skill.location = path.display().to_string();
    Some(nexus_contract::json::to_text(&skill).replace('<', "\\u003c"))
}
