//! An agent program's files, and where in a container they may lie.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nexus_container::protocol::{HostPath, Source};

/// Holds what nexus itself lays out for a program.
pub const OWN_PLACE: &str = "/nexus";
/// A folder that a program may write, and that is no part of its work.
pub const STATE_FOLDER: &str = "/nexus/state";
/// The folders that exist to have others added to them.
const FOR_ADDITIONS: [&str; 3] = ["/mnt", "/opt", "/srv"];
/// Those that mean something to a trial or to the system, even where an image lacks them.
const RESERVED: [&str; 22] = [
    "bin", "boot", "dev", "etc", "home", "lib", "lib32", "lib64", "libx32", "logs", "nexus",
    "proc", "root", "run", "sandbox", "sbin", "solution", "sys", "tests", "tmp", "usr", "var",
];

/// All of them are read-only.
#[derive(Clone, Default)]
pub struct ProgramFiles(pub Vec<ProgramMount>);

#[derive(Clone)]
pub struct ProgramMount {
    pub target: PathBuf,
    /// The host's path: absolute, with links resolved.
    pub source: PathBuf,
    /// What is not shown, relative to that.
    pub hidden: Vec<PathBuf>,
}

/// The new folder or file that a mount at this absolute path makes, or lies in.
fn place_of(target: &Path) -> PathBuf {
    let is_addition = FOR_ADDITIONS.iter().any(|it| target.starts_with(it));
    target.iter().take(2 + usize::from(is_addition)).collect()
}

/// Whether a description may name this absolute path, whatever the image.
pub fn is_free(target: &Path) -> bool {
    let top = target.iter().nth(1);
    top.is_some_and(|top| !RESERVED.iter().any(|it| top == *it))
        && !FOR_ADDITIONS.iter().any(|it| target == *it)
}

impl ProgramFiles {
    pub(crate) fn places(&self) -> Vec<PathBuf> {
        let places = self.0.iter().map(|it| place_of(&it.target));
        Vec::from_iter(BTreeSet::from_iter(places.chain([OWN_PLACE.into()])))
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = (PathBuf, Source)> {
        let source = |mount: &ProgramMount| {
            let ProgramMount {
                target,
                source: path,
                hidden,
            } = mount.clone();
            (target, Source::Readable(HostPath { path, hidden }))
        };
        self.0
            .iter()
            .map(source)
            .chain([(STATE_FOLDER.into(), Source::Empty(0o777))])
    }
}
