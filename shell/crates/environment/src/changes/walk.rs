//! Walks a container's workspace beside what it started from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::Deadline;

use super::ignores::Ignores;
use super::repository::Repository;
use super::upper::Upper;
use super::version::{Entry, Sides, Version};
use crate::container::Container;
use crate::filling::mode_over;
use crate::layout;
use crate::workspace::Workspace;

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

/// The workspace as it was, and as it is.
pub struct Comparison<'a> {
    tops: Sides<Dir>,
    /// Whether it started from a folder of this machine, and not from an image.
    was_users: bool,
    upper: Option<Upper>,
    given: &'a BTreeMap<PathBuf, String>,
    hidden: Vec<PathBuf>,
    filled_at: SystemTime,
    deadline: Deadline,
}

impl<'a> Comparison<'a> {
    pub fn open(
        container: &'a Container,
        filled_at: SystemTime,
        deadline: Deadline,
    ) -> Option<Self> {
        let (blueprint, workdir) = (&container.blueprint, container.workdir());
        let on_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
        let after = match container.namespaces() {
            Some(_) => container.folder_to_read(&workdir, deadline).ok()?,
            None => on_host(&blueprint.host_workspace()).ok()?,
        };
        let (before, hidden) = match blueprint.spec.workspace.as_ref().map(Workspace::path) {
            Some(workspace) => (on_host(workspace).ok(), blueprint.view.hidden_in(workspace)),
            None => {
                // We put these into an image ourselves.
                let own =
                    layout::generated_files(blueprint, &blueprint.user(&container.phase.actor))
                        .into_iter()
                        .map(|(path, _)| path)
                        .chain([layout::MOUNT_TABLE.into()]);
                let own = own.filter_map(|path| Some(path.strip_prefix(&workdir).ok()?.to_owned()));
                (container.folder_of_image(&workdir), own.collect())
            }
        };
        Some(Self {
            upper: match blueprint.spec.workspace {
                Some(_) => None,
                None => Upper::of_workdir(container, &after, deadline),
            },
            tops: [before, Some(after)],
            was_users: blueprint.spec.workspace.is_some(),
            given: &blueprint.spec.files,
            hidden,
            filled_at,
            deadline,
        })
    }

    /// The repository that a patch is for.
    pub fn repository(&self) -> Option<Repository> {
        Repository::of(self.tops[0].as_ref()?, self.was_users)
    }

    /// The changes in the order of their paths, and whether those are all.
    pub fn changes(&self, wants_ignored: bool) -> (Vec<Change>, bool) {
        let mut walk = Walk {
            of: self,
            wants_ignored,
            found: Vec::new(),
            has_gaps: false,
        };
        let top = Folder {
            path: Path::new(""),
            sides: &self.tops,
            upper: self.upper.as_ref(),
            ignores: &Ignores::of(Path::new(""), &self.tops, None, false, self.was_users),
            new_home: None,
        };
        let saw_all = walk.folder(&top).is_continue() && !walk.has_gaps;
        (walk.found, saw_all)
    }

    /// Lends `read` a file's two versions. No link is followed on the way to it.
    pub fn read<T>(&self, path: &Path, read: impl FnOnce(&Sides<Version>) -> T) -> io::Result<T> {
        let mut opened: Option<Sides<Dir>> = None;
        let mut names = path.iter().map(Path::new);
        let last = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
        for name in names {
            opened = Some(as_folders(&entries(
                opened.as_ref().unwrap_or(&self.tops),
                name,
            )?)?);
        }
        let entries = entries(opened.as_ref().unwrap_or(&self.tops), last)?;
        Ok(read(&self.versions(path, entries)))
    }

    fn versions<'v>(
        &'v self,
        path: &Path,
        [before, after]: Sides<Entry<'v>>,
    ) -> Sides<Version<'v>> {
        let old = match self.given.get(path) {
            Some(text) => Some(Version::Given {
                text,
                mode: mode_over(before.as_ref().map(Entry::metadata)),
            }),
            None => before.and_then(Entry::into_version),
        };
        [old, after.and_then(Entry::into_version)]
    }

    /// The names in this folder that are, or lead to, given files.
    fn given_under(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let inside = self
            .given
            .range(folder.to_owned()..)
            .map_while(move |(path, _)| path.strip_prefix(folder).ok());
        inside.filter_map(|rest| Some(rest.iter().next()?.to_owned()))
    }
}

fn entries<'a>(folders: &'a Sides<Dir>, name: &'a Path) -> io::Result<Sides<Entry<'a>>> {
    let [before, after] = folders.each_ref().map(|it| Entry::find(it.as_ref(), name));
    Ok([before?, after?])
}

fn as_folders([before, after]: &Sides<Entry>) -> io::Result<Sides<Dir>> {
    Ok([
        Entry::as_folder(before.as_ref())?,
        Entry::as_folder(after.as_ref())?,
    ])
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
