//! Walks both sides of a comparison, and finds the files that may have changed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::comparison::{Comparison, as_folders, entries};
use super::ignores::Ignores;
use super::upper::Upper;
use super::version::{Entry, Sides, Version};

/// Past this, the time is for the rest of the workspace.
const MAX_FILES_IN_NEW_FOLDER: usize = 200_000;
const MAX_DEPTH: usize = 64;
/// The folders that no diff has. `git apply` refuses the first, and any run of Python rewrites the second.
const PASSED_OVER: [&str; 2] = [".git", "__pycache__"];
/// Tools make these. One that the workspace came with is part of it.
const PASSED_OVER_IF_NEW: [&str; 7] = [
    ".eggs",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "node_modules",
];
/// pip writes such a folder beside the source, so a patch that adds one fails where the package is installed.
const PASSED_OVER_IF_UNTRACKED: &str = "egg-info";

/// A file that may have changed.
pub struct Change {
    pub path: PathBuf,
    /// The outermost new folder that it lies in, or else its own folder.
    pub home: PathBuf,
    pub is_new: bool,
    pub is_ignored: bool,
    pub bytes: u64,
}

/// The changes in the order of their paths, and whether those are all.
pub fn changes(of: &Comparison, wants_ignored: bool) -> (Vec<Change>, bool) {
    let mut walk = Walk {
        of,
        wants_ignored,
        found: Vec::new(),
        has_gaps: false,
    };
    let top = Folder {
        path: Path::new(""),
        sides: &of.tops,
        upper: of.upper.as_ref(),
        ignores: &Ignores::of(Path::new(""), &of.tops, None, false, of.was_users),
        new_home: None,
    };
    let saw_all = walk.folder(&top).is_continue() && !walk.has_gaps;
    (walk.found, saw_all)
}

struct Folder<'a> {
    path: &'a Path,
    sides: &'a Sides<Dir>,
    upper: Option<&'a Upper>,
    ignores: &'a Ignores<'a>,
    /// The outermost new folder that it is or lies in, and how many changes were found before that.
    new_home: Option<(&'a Path, usize)>,
}

struct Walk<'a> {
    of: &'a Comparison<'a>,
    wants_ignored: bool,
    found: Vec<Change>,
    /// Something was not looked into.
    has_gaps: bool,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Folder) -> ControlFlow<()> {
        let Ok(names) = self.names(folder) else {
            self.has_gaps = true;
            return ControlFlow::Continue(());
        };
        for name in names {
            if self.of.deadline.check().is_err() {
                return ControlFlow::Break(());
            }
            if folder
                .new_home
                .is_some_and(|(_, before)| self.found.len() - before > MAX_FILES_IN_NEW_FOLDER)
            {
                self.has_gaps = true;
                break;
            }
            match self.entry(folder, name.as_ref()) {
                Ok(flow) => flow?,
                Err(_) => self.has_gaps = true,
            }
        }
        ControlFlow::Continue(())
    }

    fn names(&self, folder: &Folder) -> io::Result<BTreeSet<OsString>> {
        let mut names: BTreeSet<_> = self.of.given_under(folder.path).collect();
        let listed = match folder.upper {
            Some(Upper(folder)) => [Some(folder), None],
            None => folder.sides.each_ref().map(Option::as_ref),
        };
        for folder in listed.into_iter().flatten() {
            for entry in folder.entries()? {
                names.insert(entry?.file_name());
            }
        }
        Ok(names)
    }

    fn entry(&mut self, folder: &Folder, name: &Path) -> io::Result<ControlFlow<()>> {
        let (of, path) = (self.of, &folder.path.join(name));
        let is_among = |names: &[&str]| names.iter().any(|other| name == *other);
        if is_among(&PASSED_OVER) || of.hidden.contains(path) {
            return Ok(ControlFlow::Continue(()));
        }
        let entries = entries(folder.sides, name)?;
        let holds_given = of.given_under(path).next().is_some();
        let is_given = holds_given || of.given.contains_key(path);
        let existed = is_given || entries[0].is_some();
        let tracks = || match is_given {
            true => [true; 2],
            false => folder.ignores.tracks(path, existed),
        };
        if !existed && is_among(&PASSED_OVER_IF_NEW)
            || name
                .extension()
                .is_some_and(|it| it == PASSED_OVER_IF_UNTRACKED)
                && !tracks()[0]
            || entries.iter().flatten().any(Entry::is_mount)
        {
            return Ok(ControlFlow::Continue(()));
        }
        // Whether a rule names it, and whether git therefore ignores it.
        let standing = |is_folder| {
            let is_named = folder.ignores.names(path, is_folder, of.deadline);
            (is_named, is_named && tracks() == [false; 2])
        };

        let sides = &as_folders(&entries)?;
        let files = of.versions(path, entries);
        if Version::may_differ(&files, of.filled_at)
            && let (_, is_ignored) = standing(false)
            && (self.wants_ignored || !is_ignored)
        {
            self.found.push(Change {
                path: path.clone(),
                home: folder
                    .new_home
                    .map_or(folder.path, |(home, _)| home)
                    .to_owned(),
                is_new: files[0].is_none(),
                is_ignored,
                bytes: files
                    .iter()
                    .flatten()
                    .map(Version::len)
                    .max()
                    .unwrap_or_default(),
            });
        }
        if sides.iter().all(Option::is_none) && !holds_given {
            return Ok(ControlFlow::Continue(()));
        }
        let (is_named, is_ignored) = standing(true);
        if is_ignored && !self.wants_ignored {
            return Ok(ControlFlow::Continue(()));
        }
        if path.iter().count() == MAX_DEPTH {
            return Err(io::Error::other("it is nested too deeply"));
        }
        Ok(self.folder(&Folder {
            path,
            sides,
            upper: folder.upper.and_then(|it| it.inner(name)).as_ref(),
            ignores: &Ignores::of(path, sides, Some(folder.ignores), is_named, of.was_users),
            new_home: folder
                .new_home
                .or((!existed).then_some((path, self.found.len()))),
        }))
    }
}
