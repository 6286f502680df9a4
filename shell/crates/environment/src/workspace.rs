//! The operator's folder that a container starts from.

use std::collections::VecDeque;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nexus_base::paths;
use rustix::process::{getegid, geteuid};

/// Up to these, a copy costs little, and has none of an overlay's quirks.
const MAX_COPIED_ENTRIES: usize = 200;
const MAX_COPIED_BYTES: u64 = 2 << 20;
/// How much of a workspace is measured. To look at all of a large folder would cost much of what an
/// overlay saves.
const MAX_LISTED_ENTRIES: usize = 2048;

/// A host folder that runs start from.
#[derive(Clone)]
pub struct Workspace {
    path: PathBuf,
    size: Arc<OnceLock<WorkspaceSize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WorkspaceSize {
    /// It is copied, once a run does more than read.
    Small,
    /// It gets an overlay then.
    Large,
    /// It is copied: an overlay cannot change another user's files, and does not show what is
    /// mounted in it.
    Odd,
}

impl Workspace {
    /// A case's own must be known to lie inside the case.
    pub fn at(folder: &Path) -> Self {
        Self {
            path: paths::resolve(folder),
            size: Arc::default(),
        }
    }

    /// Its path: absolute, with links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its size, which is measured once, however many runs share it.
    pub(crate) fn size(&self, hidden: impl FnOnce() -> Vec<PathBuf>) -> WorkspaceSize {
        *self
            .size
            .get_or_init(|| self.measure(&hidden()).unwrap_or(WorkspaceSize::Odd))
    }

    fn measure(&self, hidden: &[PathBuf]) -> io::Result<WorkspaceSize> {
        let (top, mut entries, mut bytes) = (self.path.metadata()?, 0, 0);
        let owner = (geteuid().as_raw(), getegid().as_raw());
        for entry in first_entries(&self.path, hidden) {
            let file = entry.metadata()?;
            let is_plain =
                file.is_file() || file.is_symlink() || file.is_dir() && file.dev() == top.dev();
            if !is_plain || (file.uid(), file.gid()) != owner {
                return Ok(WorkspaceSize::Odd);
            }
            (entries, bytes) = (entries + 1, bytes + file.len());
        }
        let is_large = entries > MAX_COPIED_ENTRIES || bytes > MAX_COPIED_BYTES;
        Ok(if is_large {
            WorkspaceSize::Large
        } else {
            WorkspaceSize::Small
        })
    }
}

/// The entries that lie nearest to the top of a folder.
pub fn first_entries(top: &Path, hidden: &[PathBuf]) -> impl Iterator<Item = DirEntry> + use<> {
    let hidden: Vec<_> = hidden.iter().map(|hidden| top.join(hidden)).collect();
    let (mut folders, mut current) = (VecDeque::from([top.to_owned()]), None::<fs::ReadDir>);
    let next = move || loop {
        match current.as_mut().and_then(Iterator::next) {
            Some(Ok(entry)) if hidden.contains(&entry.path()) => {}
            Some(Ok(entry)) => {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                folders.extend(is_folder.then(|| entry.path()));
                return Some(entry);
            }
            _ => current = folders.pop_front()?.read_dir().ok(),
        }
    };
    std::iter::from_fn(next).take(MAX_LISTED_ENTRIES)
}
