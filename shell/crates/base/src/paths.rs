//! Host paths as users write them.

use std::fs::DirEntry;
use std::path::{Component, Path, PathBuf};

/// Expands a leading `~` or `~/`.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let rest = path.as_ref().strip_prefix("~").ok();
    let expanded = rest.and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| path.as_ref().to_owned())
}

/// The path made absolute, with `~` and links resolved as far as it exists. Whether it exists
/// makes no difference that a config could observe.
pub fn resolve(path: impl AsRef<Path>) -> PathBuf {
    let path = expand_home(path);
    let mut resolved = if path.is_absolute() {
        PathBuf::new()
    } else {
        std::env::current_dir().unwrap_or_default()
    };
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            part => {
                resolved.push(part);
                if resolved.is_symlink() {
                    resolved = resolved.canonicalize().unwrap_or(resolved);
                }
            }
        }
    }
    resolved
}

/// An absolute path with `.` and `..` resolved by spelling alone.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// What a folder holds, as far as it can be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
