//! An installed program's version, from what its installer left.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nexus_base::{Folder, Listing, paths};
use serde::Deserialize;

#[derive(Deserialize)]
struct NpmPackage {
    name: String,
    version: String,
}

pub fn of_python_package(package: &str, folders: &[PathBuf]) -> Option<String> {
    let start = package.to_lowercase().replace(['-', '.'], "_") + "-";
    folders
        .iter()
        .flat_map(|folder| paths::entries(folder))
        .find_map(|entry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            Some(
                name.strip_prefix(&start)?
                    .strip_suffix(".dist-info")?
                    .to_owned(),
            )
        })
}

/// The package of one platform's binary has a longer name.
pub fn of_npm_package(package: &str, program: &Path) -> Option<String> {
    let read = |folder| {
        Folder::open(folder)
            .ok()?
            .json::<NpmPackage>("package.json")
            .ok()
    };
    let mut packages = program.ancestors().skip(1).filter_map(read);
    packages
        .find(|it| it.name.starts_with(package))
        .map(|it| it.version)
}

/// An installer may name the file by its version. Otherwise a digest has to stand for that.
pub fn of_file(program: &Path) -> Result<String> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if name.contains('.') && name.starts_with(|it: char| it.is_ascii_digit()) {
        return Ok(name.into_owned());
    }
    let listing = Listing::of(&Folder::open(&program.with_file_name(""))?, &[&*name], &[])?;
    Ok(format!("digest-{:.12}", listing.digest()))
}
