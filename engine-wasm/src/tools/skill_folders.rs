//! Finds the folders that hold skills.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::host::{Entry, Host, HostFolder, Refusal};

pub const MAX_DEPTH: usize = 4;
const MAX_FOLDERS: usize = 2000;
const SKIPPED: [&str; 5] = [".git", ".venv", "node_modules", "vendor", "__pycache__"];
const RESOURCE_FOLDERS: [&str; 3] = ["scripts", "references", "assets"];
const MAX_RESOURCES: usize = 200;

pub struct SkillFolder {
    /// From the folder that was scanned, through any links.
    pub trail: String,
    /// Where it really is.
    pub folder: HostFolder,
    /// The name of its `SKILL.md`, in its own letter case.
    pub file: String,
    /// It lies outside the folder that was scanned.
    pub is_linked: bool,
}

#[derive(Default)]
pub struct Scan {
    pub found: Vec<SkillFolder>,
    pub warnings: Vec<String>,
}

pub fn scan(host: &dyn Host, top: &str) -> Scan {
    let (mut scan, mut seen, mut real_top) = (Scan::default(), BTreeSet::new(), None);
    let mut pending = VecDeque::from([(top.to_owned(), 0)]);
    for _ in 0..MAX_FOLDERS {
        let Some((trail, depth)) = pending.pop_front() else {
            break;
        };
        let folder = match host.list_host_folder(&trail) {
            Ok(folder) if seen.insert(folder.path.clone()) => folder,
            Ok(_) => continue,
            Err(refusal) => {
                scan.warnings.push(explain(&trail, refusal));
                continue;
            }
        };
        let real_top = real_top.get_or_insert_with(|| PathBuf::from(&folder.path));
        let is_linked = !Path::new(&folder.path).starts_with(real_top);
        let file = folder
            .entries
            .iter()
            .find(|entry| entry.name.eq_ignore_ascii_case("SKILL.md"));
        if let Some(file) = file.map(|entry| entry.name.clone()) {
            scan.found.push(SkillFolder {
                trail,
                folder,
                file,
                is_linked,
            });
        } else if depth < MAX_DEPTH {
            let inner = folder
                .entries
                .iter()
                .filter(|entry| entry.is_dir && !SKIPPED.contains(&entry.name.as_str()));
            pending.extend(inner.map(|entry| {
                (
                    format!("{}/{}", trail.trim_end_matches('/'), entry.name),
                    depth + 1,
                )
            }));
        }
    }
    if !pending.is_empty() {
        scan.warnings.push(format!(
            "stopped after {MAX_FOLDERS} folders; name one that is nearer to the skills"
        ));
    }
    // The first of a name wins, and that should not be a hidden copy.
    let is_hidden = |trail: &str| trail[top.trim_end_matches('/').len()..].contains("/.");
    scan.found
        .sort_by_cached_key(|it| (is_hidden(&it.trail), it.trail.clone()));
    scan
}

pub fn explain(path: &str, refusal: Refusal) -> String {
    match refusal {
        Refusal::Ungranted(grant) => format!(
            "skipped {path}, a link that leads outside the grants; to follow it, pass {}",
            grant.flag
        ),
        Refusal::Missing(cause) | Refusal::Failed(cause) => format!("skipped {path}: {cause}"),
    }
}

impl SkillFolder {
    /// The files beside `SKILL.md` and in the usual folders, by their paths from here.
    pub fn resources(&self, host: &dyn Host) -> Vec<String> {
        let is_listed = |entry: &&Entry| {
            !entry.is_dir && !entry.name.starts_with('.') && entry.name != self.file
        };
        let mut resources = Vec::new();
        for inner in RESOURCE_FOLDERS {
            if self.folder.entries.iter().any(|entry| entry.name == inner)
                && let Ok(folder) = host.list_host_folder(&format!("{}/{inner}", self.folder.path))
            {
                resources.extend(
                    folder
                        .entries
                        .iter()
                        .filter(is_listed)
                        .map(|entry| format!("{inner}/{}", entry.name)),
                );
            }
        }
        resources.extend(
            self.folder
                .entries
                .iter()
                .filter(is_listed)
                .map(|entry| entry.name.clone()),
        );
        resources.truncate(MAX_RESOURCES);
        resources
    }
}
