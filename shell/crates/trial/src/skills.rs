//! The skills that a task keeps in its container. As in Harbor, the agent is told where each is, and
//! reads the ones that it wants. An agent program is told of the task's MCP servers in the same way.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nexus_base::folder::parse_yaml;
use nexus_base::{Deadline, Folder, one_line, shorten, stderr};
use nexus_environment::Container;
use nexus_record::{TaskServer, TaskTransport};
use serde::{Deserialize, Serialize};
use serde_json::json;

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

/// What to add to the instruction, or `None` if the folder has no skill. Warns of each that is left out.
pub fn listing(container: &Container, path: &Path) -> Option<String> {
    let path = container.workdir().join(path);
    let read = || {
        let folder = Folder::opened(
            container.folder_to_read(&path, Deadline::after(TIMEOUT))?,
            &path,
        );
        let skills = folder
            .subfolders()
            .into_iter()
            .map(|name| folder.join(name));
        let lines = skills
            .filter(|it| it.has(FILE))
            .take(MAX_SKILLS)
            .map(|it| line_for(&it));
        anyhow::Ok(Vec::from_iter(lines))
    };
    let warn = |error: &anyhow::Error| {
        let cause = one_line(&format!("{}: {error:#}", path.display()));
        stderr::warn(format_args!("the agent is not told of a skill in {cause}"));
    };
    let lines = container.as_root(read).inspect_err(warn).ok()?.into_iter();
    let lines = Vec::from_iter(lines.filter_map(|line| line.inspect_err(warn).ok()));
    (!lines.is_empty()).then(|| format!(
        "\n\nThese skills are on the machine. Before you do work that one covers, read the file at its location.\n<available_skills>\n{}\n</available_skills>",
        lines.join("\n")
    ))
}

/// What to add to a program's instruction, or `None` if there are no servers.
pub fn servers(servers: &[TaskServer]) -> Option<String> {
    let line = |server: &TaskServer| {
        let TaskServer {
            name,
            transport,
            url,
            headers,
            command,
            args,
        } = server;
        match transport {
            TaskTransport::Stdio => {
                json!({ "name": name, "transport": transport, "command": command, "args": args })
            }
            _ => json!({ "name": name, "transport": transport, "url": url, "headers": headers }),
        }
        .to_string()
    };
    let lines = Vec::from_iter(servers.iter().map(line));
    (!lines.is_empty()).then(|| {
        format!(
            "\n\nThese MCP servers are there for this task:\n{}",
            lines.join("\n")
        )
    })
}

fn line_for(folder: &Folder) -> Result<String> {
    let (text, path) = (
        folder.text(FILE, MAX_FILE_BYTES)?.replace('\r', "\n"),
        folder.path().join(FILE),
    );
    let (front_matter, _) = text
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"))
        .with_context(|| {
            format!(
                "{} must start with a name and a description between --- lines",
                path.display()
            )
        })?;
    let mut skill: Skill = parse_yaml(front_matter, &path)?;
    shorten(&mut skill.name, MAX_FIELD_BYTES);
    shorten(&mut skill.description, MAX_FIELD_BYTES);
    skill.location = path.display().to_string();
    Ok(nexus_contract::json::to_text(&skill).replace('<', "\\u003c"))
}
