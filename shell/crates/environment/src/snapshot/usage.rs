//! Tells which files were read, run or followed, by their times of access. Where that cannot be told,
//! a file counts as used.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::{Metadata, MetadataExt};
use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_OMIT};

use super::files::Files;
use super::inventory::Inventory;

/// Each path, with how it was left, unless its use would not show.
#[derive(Default)]
pub struct Marks(Vec<(PathBuf, Option<Stamp>)>);

/// To set the time of access back is to change the time of change.
#[derive(PartialEq)]
struct Stamp([i64; 5]);

impl Stamp {
    fn of(it: &Metadata) -> Self {
        Self([
            it.ino().cast_signed(),
            it.atime(),
            it.atime_nsec(),
            it.ctime(),
            it.ctime_nsec(),
        ])
    }
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Files {
    /// Marks these as unused, and keeps the inventory true. A command can turn a file's time of access
    /// off, so it is tried on those that are `crucial`.
    pub fn mark<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
        is_crucial: impl Fn(&Path) -> bool,
        inventory: &mut Inventory,
    ) -> Marks {
        let reset = |path: &'a PathBuf| {
            let shows_use = self.reset(path).is_ok() && (!is_crucial(path) || self.shows_use(path));
            (path, shows_use)
        };
        // All are reset first, since two may be names of one file.
        let reset = Vec::from_iter(paths.map(reset));
        let stamp = |(path, shows_use): (&PathBuf, bool)| {
            let found = self.metadata(path).ok();
            let stamp = found.as_ref().filter(|_| shows_use).map(Stamp::of);
            if let Some(change) = inventory.changes.get_mut(path).filter(|_| found.is_some()) {
                change.now = found;
            }
            (path.clone(), stamp)
        };
        Marks(reset.into_iter().map(stamp).collect())
    }

    pub fn used(&self, marks: Marks) -> BTreeSet<PathBuf> {
        let is_used = |(path, then): &(PathBuf, Option<Stamp>)| {
            then.is_none() || self.metadata(path).ok().as_ref().map(Stamp::of) != *then
        };
        marks
            .0
            .into_iter()
            .filter(is_used)
            .map(|(path, _)| path)
            .collect()
    }

    fn reset(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.locate(path)?;
        let [last_access, last_modification] =
            [0, UTIME_OMIT].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
        let times = Timestamps {
            last_access,
            last_modification,
        };
        Ok(rustix::fs::utimensat(
            folder,
            name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    fn shows_use(&self, path: &Path) -> bool {
        if self.metadata(path).is_ok_and(|it| it.is_file()) {
            drop(self.open(path).and_then(|mut file| file.read(&mut [0])));
        } else {
            self.read_link(path);
        }
        self.metadata(path).is_ok_and(|it| it.atime() != 0) && self.reset(path).is_ok()
    }
}
