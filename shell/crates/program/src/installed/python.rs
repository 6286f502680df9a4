//! The interpreter and the packages of a Python script, as pip, pipx, uv and conda lay them out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::place::existing;

/// Runs a script with the packages of some folders. An environment's own settings name the host's paths.
pub const BOOTSTRAP: &str = "import runpy, site, sys; site.setquit(); \
    [site.addsitedir(it) for it in sys.argv[1].split(':')]; del sys.argv[:2]; \
    runpy.run_path(sys.argv[0], run_name='__main__')";
const SETTINGS_FILE: &str = "pyvenv.cfg";

/// The folder above a program's `bin`.
pub fn prefix_of(program: &Path) -> &Path {
    program.ancestors().nth(2).unwrap_or(program)
}

/// The real interpreter of the virtual environment that holds the script, if one does.
pub fn of_environment(script: &Path) -> Option<Result<PathBuf>> {
    let root = prefix_of(script);
    let settings = fs::read_to_string(root.join(SETTINGS_FILE)).ok()?;
    let home = settings
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "home");
    let original = home.map(|(_, folder)| Path::new(folder.trim()).join("python3"));
    // Its own may be a copy, which has no library beside it.
    let mut found = existing([root.join("bin/python")].into_iter().chain(original)).into_iter();
    Some(
        found
            .find(|it| !it.starts_with(root))
            .with_context(|| format!("the Python of {} is gone", root.display())),
    )
}

/// The folders of the packages that the script can import.
pub fn package_folders(script: &Path, python: &Path) -> Vec<PathBuf> {
    let (root, prefix) = (prefix_of(script), prefix_of(python));
    let mut roots = vec![root.to_owned()];
    if !root.join(SETTINGS_FILE).exists() {
        roots.extend([prefix.join("local"), prefix.to_owned()]);
    }
    let versions = [python.file_name().unwrap_or_default(), "python3".as_ref()];
    let libraries = roots
        .iter()
        .flat_map(|root| ["lib", "lib64"].map(|name| root.join(name)));
    let of_version = libraries.flat_map(|library| versions.map(|name| library.join(name)));
    existing(
        of_version
            .flat_map(|folder| ["site-packages", "dist-packages"].map(|name| folder.join(name))),
    )
}
