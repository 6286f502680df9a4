//! What a file's path says of it.

use std::path::{Path, PathBuf};

/// What lies in these is installed, and no part of the work, even in the working folder.
const INSTALLED: [&str; 5] = [
    "site-packages",
    "dist-packages",
    "node_modules",
    ".venv",
    "venv",
];
const SYSTEM_FOLDERS: [&str; 7] = [
    "bin",
    "sbin",
    "lib",
    "lib64",
    "libexec",
    "share",
    "alternatives",
];
const CODE_EXTENSIONS: [&str; 18] = [
    "py", "pyc", "so", "js", "mjs", "cjs", "node", "rb", "pm", "pl", "php", "lua", "jar", "class",
    "sh", "bash", "tcl", "zip",
];

/// Whether it lies where programs and libraries are, and not among the work.
pub fn is_of_system(path: &Path, workdir: &Path) -> bool {
    let lies_in = |names: &[&str]| path.iter().any(|part| names.iter().any(|it| part == *it));
    match workdir.parent() {
        Some(_) => is_outside(path, workdir) || lies_in(&INSTALLED),
        None => lies_in(&SYSTEM_FOLDERS) || lies_in(&INSTALLED),
    }
}

/// With `/` as the working folder, everything is.
pub fn is_outside(path: &Path, workdir: &Path) -> bool {
    workdir.parent().is_none() || !path.starts_with(workdir)
}

/// The file that Python compiled, if this is its cache.
pub fn source_of(cache: &Path) -> Option<PathBuf> {
    let folder = cache
        .parent()
        .filter(|it| it.ends_with("__pycache__") && cache.extension() == Some("pyc".as_ref()))?;
    Some(folder.with_file_name(stem_of(cache)).with_extension("py"))
}

/// A file's name up to its first dot.
pub fn stem_of(path: &Path) -> String {
    path.file_prefix()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub fn is_shared_library(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.") && name.ends_with(|it: char| it.is_ascii_digit())
}

pub fn is_code(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    is_shared_library(name) || extension.is_some_and(|it| CODE_EXTENSIONS.contains(&it))
}
