//! Lists what differs in a container from what it began as.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use nexus_base::Deadline;
use nexus_container::open_folder;

use super::files::{Area, Files};
use super::layer::MAX_ENTRIES;
use crate::changes::upper::Upper;
use crate::changes::version::was_touched_since;

const MAX_DEPTH: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Inventory {
    /// With each folder that leads to one.
    pub changes: BTreeMap<PathBuf, Change>,
    /// The folders that could not be looked into.
    pub gaps: Vec<PathBuf>,
}

pub struct Change {
    /// What is there, or `None` if it was removed.
    pub now: Option<Metadata>,
    /// Whether the path may have led to something at the start.
    pub existed: bool,
    /// It is a folder, and all that it holds is listed in place of what it held.
    pub(super) is_opaque: bool,
}

impl Change {
    pub fn is_folder(&self) -> bool {
        self.now.as_ref().is_some_and(Metadata::is_dir)
    }

    /// Differs after any write, by a time that no program can set back.
    fn identity(&self) -> Option<(u64, i64, i64)> {
        let now = self.now.as_ref()?;
        Some((now.ino(), now.ctime(), now.ctime_nsec()))
    }
}

impl Inventory {
    /// What is at a path that has changed.
    pub fn now(&self, path: &Path) -> Option<&Metadata> {
        self.changes.get(path)?.now.as_ref()
    }

    pub fn is_new(&self, path: &Path) -> bool {
        self.changes.get(path).is_some_and(|it| !it.existed)
    }

    /// The paths, other than those of folders, that have changed since the `earlier` one was taken.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        let is_new = |(path, change): &(&PathBuf, &Change)| {
            let then = earlier.changes.get(*path);
            !change.is_folder() && then.is_none_or(|then| then.identity() != change.identity())
        };
        self.changes.iter().filter(is_new).map(|(path, _)| path)
    }

    /// The path itself, if it is listed, and all that lies in it.
    pub fn within<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let paths = self.changes.range(top.to_owned()..).map(|(path, _)| path);
        paths.take_while(move |path| path.starts_with(top))
    }
}

impl Files {
    pub fn inventory(&self) -> Inventory {
        let (mut inventory, deadline) = (Inventory::default(), Deadline::after(TIMEOUT));
        for area in &self.areas {
            let mut walk = Walk {
                files: self,
                area,
                found: &mut inventory,
                deadline,
            };
            if walk.area().is_err() {
                inventory.gaps.push(area.place.clone());
            }
        }
        inventory
    }
}

struct Walk<'a> {
    files: &'a Files,
    area: &'a Area,
    found: &'a mut Inventory,
    deadline: Deadline,
}

/// One folder, as it is and as it was.
struct Sides<'a> {
    now: &'a Dir,
    before: Option<&'a Dir>,
    upper: Option<&'a Upper>,
    /// It, or one above it, stands where a link stood.
    is_over_link: bool,
}

impl Walk<'_> {
    fn area(&mut self) -> io::Result<()> {
        let Area { place, now, .. } = self.area;
        if self.area.is_volume {
            let change = Change {
                now: Some(now.dir_metadata()?),
                existed: true,
                is_opaque: true,
            };
            self.found.changes.insert(place.clone(), change);
        }
        let upper = self
            .area
            .upper
            .as_ref()
            .map(Dir::try_clone)
            .transpose()?
            .map(Upper);
        let sides = Sides {
            now,
            before: self.area.before.as_ref(),
            upper: upper.as_ref(),
            is_over_link: false,
        };
        self.folder(&sides, place)
    }

    fn folder(&mut self, sides: &Sides, path: &Path) -> io::Result<()> {
        let listed = match sides.upper {
            Some(Upper(upper)) => [Some(upper), None],
            None => [Some(sides.now), sides.before],
        };
        let mut names = BTreeSet::<OsString>::new();
        for folder in listed.into_iter().flatten() {
            for entry in folder.entries()?.take(MAX_ENTRIES + 1) {
                names.insert(entry?.file_name());
            }
        }
        let given = self
            .files
            .given
            .keys()
            .filter(|it| it.parent() == Some(path));
        names.extend(given.filter_map(|it| Some(it.file_name()?.to_owned())));
        for name in &names {
            self.deadline.check()?;
            if self.found.changes.len() >= MAX_ENTRIES || path.iter().count() > MAX_DEPTH {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            self.entry(sides, name.as_ref(), path.join(name))?;
        }
        Ok(())
    }

    fn entry(&mut self, sides: &Sides, name: &Path, path: PathBuf) -> io::Result<()> {
        let Files { hidden, given, .. } = self.files;
        if hidden.contains(&path) || self.area.is_mount(sides.now, name) {
            return Ok(());
        }
        let before = sides.before.and_then(|it| it.symlink_metadata(name).ok());
        let now = match sides.now.symlink_metadata(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let (mut is_opaque, count) = (false, self.found.changes.len());
        if now.as_ref().is_some_and(Metadata::is_dir) {
            if now.as_ref().is_some_and(|it| it.mode() & 0o500 != 0o500) {
                drop(self.files.unlock(&path));
            }
            let upper = sides.upper.and_then(|it| it.inner(name));
            is_opaque = sides.upper.is_some() && upper.is_none() && self.area.before.is_none();
            let inner_before = sides.before.and_then(|it| open_folder(it, name).ok());
            let is_over_link =
                sides.is_over_link || before.as_ref().is_some_and(Metadata::is_symlink);
            let listed = self.area.enter(sides.now, name).and_then(|now| {
                let before = inner_before.map(Dir::from);
                let inner = Sides {
                    now: &now,
                    before: before.as_ref(),
                    upper: upper.as_ref(),
                    is_over_link,
                };
                self.folder(&inner, &path)
            });
            // A command may just have removed it.
            if listed.is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
                self.found.gaps.push(path.clone());
            }
        }
        let is_known_to_differ = sides.upper.is_some() && !self.files.labelled.contains(&path);
        let is_same = match (&before, &now) {
            (_, Some(_)) if given.contains_key(&path) => self.files.has_original_content(&path),
            _ if is_known_to_differ || self.found.changes.len() > count => false,
            (Some(before), Some(now)) => self.is_same(before, now, &path),
            _ => false,
        };
        if !is_same {
            let existed = before.is_some() || sides.is_over_link || given.contains_key(&path);
            let change = Change {
                now,
                existed,
                is_opaque,
            };
            self.found.changes.insert(path, change);
        }
        Ok(())
    }

    /// A copy keeps modes and the times of files. In a workspace it has another owner.
    fn is_same(&self, before: &Metadata, now: &Metadata, path: &Path) -> bool {
        let owners = [before, now].map(|it| self.area.upper.as_ref().map(|_| (it.uid(), it.gid())));
        let stamps = [before, now].map(|it| (it.len(), it.mtime(), it.mtime_nsec()));
        let has_same_content = || {
            !was_touched_since(now, self.files.filled_at) || self.files.has_original_content(path)
        };
        before.mode() == now.mode()
            && owners[0] == owners[1]
            && (now.is_dir() || (now.is_symlink() || stamps[0] == stamps[1]) && has_same_content())
    }
}
