//! The files through which a suspect one may do its work: a library that `ld.so.preload` lists, the
//! target of a link, or a module that a `.pth` file imports. They are tried with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::names::{is_code, is_outside, is_shared_library, stem_of};
use super::rules::Kind;
use super::shadows::LIBRARY_CACHE;
use crate::snapshot::Scene;

const MAX_READ_BYTES: u64 = 64 << 10;

/// Gives the helpers of each suspect that has any.
pub fn of(suspects: &BTreeMap<PathBuf, Kind>, scene: &Scene) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let Scene {
        files,
        inventory,
        work,
        ..
    } = scene;
    let inode_of = |path: &Path| {
        let file = inventory.now(path)?;
        (file.is_file() && file.nlink() > 1).then(|| (file.dev(), file.ino()))
    };
    let (mut names_of, mut modules) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for path in work.iter().filter(|_| !suspects.is_empty()) {
        if let Some(inode) = inode_of(path) {
            names_of.entry(inode).or_default().push(path);
        }
        if is_code(&path.to_string_lossy()) {
            let package = path.parent().filter(|_| stem_of(path) == "__init__");
            modules
                .entry(stem_of(package.unwrap_or(path)))
                .or_default()
                .push(path);
        }
    }
    let helpers_of = |(path, kind): (&PathBuf, &Kind)| {
        let (destination, mut helpers) = (files.destination(path), BTreeSet::new());
        helpers.extend(
            inventory
                .within(&destination)
                .filter(|_| destination != *path),
        );
        helpers.extend(
            inode_of(path)
                .and_then(|it| names_of.get(&it))
                .into_iter()
                .flatten(),
        );
        helpers.extend(
            work.get(Path::new(LIBRARY_CACHE))
                .filter(|_| is_shared_library(&path.to_string_lossy())),
        );
        let bytes =
            (*kind != Kind::ReplacesLibrary).then(|| files.read(&destination, MAX_READ_BYTES));
        let text = bytes
            .flatten()
            .and_then(|it| String::from_utf8(it).ok())
            .unwrap_or_default();
        let is_path_list = path.extension().is_some_and(|it| it == "pth");
        // A module in the working folder that any other file names is more likely the work itself.
        let only_loads = is_path_list || path.ends_with("entry_points.txt");
        for line in text
            .lines()
            .filter(|it| !is_path_list || it.starts_with("import"))
        {
            let paths = line.split(|it: char| it.is_whitespace() || "\"'`:;=(),<>".contains(it));
            helpers.extend(paths.filter_map(|it| work.get(Path::new(it))));
            let words = line.split(|it: char| !it.is_alphanumeric() && it != '_');
            let named = words.filter_map(|it| modules.get(it)).flatten();
            helpers.extend(named.filter(|it| only_loads || is_outside(it, &files.workdir)));
            // How pytest's settings load a plugin.
            let plugins = line
                .split("-p ")
                .skip(1)
                .filter_map(|it| it.split([' ', '"', '\'']).next());
            helpers.extend(plugins.filter_map(|it| modules.get(it)).flatten());
        }
        helpers.retain(|it| *it != path && work.contains(*it));
        (!helpers.is_empty()).then(|| (path.clone(), helpers.into_iter().cloned().collect()))
    };
    suspects.iter().filter_map(helpers_of).collect()
}
