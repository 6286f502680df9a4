//! Where a container has the host's paths of an installed program.

use std::path::{Path, PathBuf};

use nexus_environment::program_files::OWN_PLACE;

/// They keep their places among each other, since a program finds its files from its own.
pub fn place_of(on_host: &Path) -> PathBuf {
    Path::new(OWN_PLACE)
        .join("host")
        .iter()
        .chain(on_host.iter().skip(1))
        .collect()
}

/// The same, as a word of a command.
pub fn word_for(on_host: &Path) -> String {
    place_of(on_host).display().to_string()
}

/// Those of the paths that exist, with their links resolved.
pub fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in paths.into_iter().flat_map(|it| it.canonicalize()) {
        if !found.contains(&path) {
            found.push(path);
        }
    }
    found
}
