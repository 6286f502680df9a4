//! Finds the folders that hold skills.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::host::{Entry, Host, Refusal};

pub const MAX_DEPTH: usize = 4;
const MAX_FOLDERS: usize = 2000;
const SKIPPED: [&str; 5] = [".git", ".venv", "node_modules", "vendor", "__pycache__"];
const SKILL_FILE: &str = "SKILL.md";
const MAX_RESOURCE_FOLDERS: usize = 50;
const MAX_RESOURCES: usize = 100;

pub struct SkillFolder {
    /// Its path from the folder that was scanned, through any links.
    pub trail: String,
    /// Where it really is.
    pub location: String,
    /// The name of its `SKILL.md`, in its own letter case.
    pub file: String,
    /// Whether it lies outside the folder that was scanned.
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
            .find(|entry| entry.name.eq_ignore_ascii_case(SKILL_FILE));
        if let Some(file) = file.map(|entry| entry.name.clone()) {
            scan.found.push(SkillFolder {
                trail,
                location: folder.path,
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

/// The absolute paths of a skill's other files, the nearest first.
pub fn resources(host: &dyn Host, location: &str) -> Vec<String> {
    let (mut resources, mut pending) = (Vec::new(), VecDeque::from([location.to_owned()]));
    for _ in 0..MAX_RESOURCE_FOLDERS {
        let Some(folder) = pending.pop_front() else {
            break;
        };
        let entries = host
            .list_host_folder(&folder)
            .map(|it| it.entries)
            .unwrap_or_default();
        for Entry { name, is_dir, .. } in entries {
            if name.starts_with('.')
                || name.eq_ignore_ascii_case(SKILL_FILE)
                || SKIPPED.contains(&name.as_str())
            {
                continue;
            }
            let path = format!("{folder}/{name}");
            if is_dir {
                pending.push_back(path)
            } else {
                resources.push(path)
            }
        }
    }
    resources.truncate(MAX_RESOURCES);
    resources
}
