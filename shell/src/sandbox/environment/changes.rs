//! What a run changed in its workspace, as a unified diff for people to read.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use similar::TextDiff;

use super::Environment;
use crate::deadline::Deadline;
use crate::sandbox::WORKSPACE_FOLDER;

const MAX_DIFF_BYTES: usize = 256 << 10;
/// So that one generated file does not crowd out the rest.
const MAX_BYTES_PER_FILE: usize = 32 << 10;
const MAX_COMPARED_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);
/// Tools write these, and nobody reads them.
const PASSED_OVER: [&str; 4] = [".git", "__pycache__", "node_modules", ".venv"];

impl Environment {
    /// Empty if nothing changed.
    pub fn readable_changes(&mut self) -> String {
        let on_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority()).ok();
        let after = match self.namespaces() {
            Some(_) => self.folder_to_read(&self.workdir()).ok(),
            None if self.has_host_workspace => on_host(&self.session.join(WORKSPACE_FOLDER)),
            None => None,
        };
        let Some(after) = after else {
            return String::new();
        };
        let (before, hidden) = match &self.workspace {
            Some(workspace) => (on_host(workspace.path()), self.hidden_in(workspace.path())),
            None => (self.folder_of_image(&self.workdir()), Vec::new()),
        };
        let mut comparison = Comparison {
            diff: String::new(),
            hidden,
            deadline: Deadline::after(PATIENCE),
        };
        if comparison
            .folders([before, Some(after)], Path::new(""))
            .is_none()
        {
            comparison.diff += "[… the rest of the workspace was not compared]\n";
        }
        self.policy.secrets().scrub(&comparison.diff).into_owned()
    }
}

struct Comparison {
    diff: String,
    hidden: Vec<PathBuf>,
    deadline: Deadline,
}

/// What was there before, and what is there now.
type Sides<T> = [Option<T>; 2];

impl Comparison {
    /// `None` once a limit is reached.
    fn folders(&mut self, folders: Sides<Dir>, path: &Path) -> Option<()> {
        let entries = folders.iter().flatten().flat_map(Dir::entries).flatten();
        let names: BTreeSet<_> = entries.flatten().map(|entry| entry.file_name()).collect();
        for name in names {
            let (name, path) = (Path::new(&name), path.join(&name));
            if self.hidden.contains(&path) || PASSED_OVER.iter().any(|other| name == *other) {
                continue;
            }
            if self.diff.len() > MAX_DIFF_BYTES || self.deadline.check().is_err() {
                return None;
            }
            let entries = folders
                .each_ref()
                .map(|folder| Entry::find(folder.as_ref()?, name));
            if entries.iter().flatten().any(Entry::is_mount) {
                continue;
            }
            let inner = entries.each_ref().map(|entry| entry.as_ref()?.as_folder());
            let files = entries.map(|entry| entry.filter(|entry| !entry.metadata.is_dir()));
            self.files(&files, &path);
            if inner.iter().any(Option::is_some) && path.iter().count() < MAX_DEPTH {
                self.folders(inner, &path)?;
            }
        }
        Some(())
    }

    fn files(&mut self, files: &Sides<Entry>, path: &Path) {
        let stamps = files.each_ref().map(|file| file.as_ref().map(Entry::stamp));
        if stamps[0] == stamps[1] {
            return;
        }
        let [old, new] = files
            .each_ref()
            .map(|file| file.as_ref().map_or(Some(String::new()), Entry::text));
        let mut body = match (old, new) {
            (Some(old), Some(new)) => {
                let mut differ = TextDiff::configure();
                differ.timeout(self.deadline.time_left());
                differ.diff_lines(&old, &new).unified_diff().to_string()
            }
            _ => "[not text, or over 1 MiB]\n".to_owned(),
        };
        if let [Some((_, _, old)), Some((_, _, new))] = stamps {
            if old != new {
                body.insert_str(0, &format!("[the mode was {old:o}, and is {new:o}]\n"));
            } else if body.is_empty() {
                return;
            }
        }
        if body.len() > MAX_BYTES_PER_FILE {
            body.truncate(body.floor_char_boundary(MAX_BYTES_PER_FILE));
            body += "\n[… the rest of this file is left out]\n";
        }
        let name = nexus_contract::text::single_line(&path.to_string_lossy());
        let [old, new] = [(0, "a"), (1, "b")].map(|(side, prefix)| match stamps[side] {
            Some(_) => format!("{prefix}/{name}"),
            None => "/dev/null".to_owned(),
        });
        self.diff += &format!("--- {old}\n+++ {new}\n{body}");
    }
}

struct Entry<'a> {
    folder: &'a Dir,
    name: &'a Path,
    metadata: Metadata,
}

impl<'a> Entry<'a> {
    fn find(folder: &'a Dir, name: &'a Path) -> Option<Self> {
        let metadata = folder.symlink_metadata(name).ok()?;
        Some(Self {
            folder,
            name,
            metadata,
        })
    }

    fn is_mount(&self) -> bool {
        let differs = |above: Metadata| above.dev() != self.metadata.dev();
        self.metadata.is_dir() && self.folder.dir_metadata().is_ok_and(differs)
    }

    fn as_folder(&self) -> Option<Dir> {
        self.metadata
            .is_dir()
            .then(|| self.folder.open_dir(self.name).ok())?
    }

    /// A copy keeps all three, except a link's time.
    fn stamp(&self) -> (u64, (i64, i64), u32) {
        let file = &self.metadata;
        (
            file.len(),
            (file.mtime(), file.mtime_nsec()),
            file.mode() & 0o7777,
        )
    }

    fn text(&self) -> Option<String> {
        if let Ok(target) = self.folder.read_link_contents(self.name) {
            return Some(format!("a link to {}\n", target.display()));
        }
        if !self.metadata.is_file() || self.metadata.len() > MAX_COMPARED_BYTES {
            return None;
        }
        // A command may just have put a pipe in its place.
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let file = self.folder.open_with(self.name, &options).ok()?;
        let text = std::io::read_to_string(file.take(MAX_COMPARED_BYTES)).ok()?;
        (!text.contains('\0')).then_some(text)
    }
}
