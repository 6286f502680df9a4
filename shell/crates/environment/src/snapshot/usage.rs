//! Tells which files were read, run or followed, by their times of access. That costs nothing to watch,
//! but misses a copy within a file system, so files that matter are watched for being opened too. Where
//! nothing can be told, a file counts as used.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Metadata, MetadataExt};
use nexus_container::confinement::Opens;
use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_OMIT};

use super::files::Files;
use super::inventory::Inventory;

pub struct Marks {
    marks: Vec<Mark>,
    opens: Option<Opens>,
}

struct Mark {
    path: PathBuf,
    /// How it was left.
    left: Option<Metadata>,
    sign: Sign,
}

/// How a use will show.
enum Sign {
    Time,
    /// Or by this number among the opens.
    Open(i32),
    Never,
}

/// To set the time of access back is to change the time of change.
fn stamp(it: &Metadata) -> (u64, [i64; 4]) {
    (
        it.ino(),
        [it.atime(), it.atime_nsec(), it.ctime(), it.ctime_nsec()],
    )
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// Keeps the marking from passing for a later change.
    pub fn update(&self, inventory: &mut Inventory) {
        for Mark { path, left, .. } in self.marks.iter().filter(|it| it.left.is_some()) {
            inventory
                .changes
                .entry(path.clone())
                .and_modify(|it| it.now.clone_from(left));
        }
    }
}

impl Files {
    /// Marks these as unused.
    pub fn mark<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
        matters: impl Fn(&Path) -> bool,
    ) -> Marks {
        // To close one takes milliseconds, so most trials do without.
        let mut opens = LazyCell::new(|| Opens::new().ok());
        let sign_of = |path: &Path| {
            self.reset(path).ok()?;
            match self.metadata(path).ok()? {
                _ if !matters(path) => Some(Sign::Time),
                found if found.is_file() => opens
                    .as_ref()?
                    .watch(&self.open(path).ok()?)
                    .ok()
                    .map(Sign::Open),
                _ => self.shows_use_of_link(path).then_some(Sign::Time),
            }
        };
        // All are reset first, since two may be names of one file.
        let signs =
            Vec::from_iter(paths.map(|path| (path.clone(), sign_of(path).unwrap_or(Sign::Never))));
        let note = |(path, sign): (PathBuf, _)| Mark {
            left: self.metadata(&path).ok(),
            path,
            sign,
        };
        Marks {
            marks: signs.into_iter().map(note).collect(),
            opens: LazyCell::get_mut(&mut opens).and_then(Option::take),
        }
    }

    pub fn used(&self, Marks { marks, opens }: Marks) -> BTreeSet<PathBuf> {
        let opened = opens.and_then(Opens::finish);
        let is_used = |Mark { path, left, sign }: &Mark| {
            let both = left.as_ref().zip(self.metadata(path).ok());
            both.is_none_or(|(then, now)| stamp(then) != stamp(&now))
                || match sign {
                    Sign::Time => false,
                    Sign::Open(number) => opened.as_ref().is_none_or(|it| it.contains(number)),
                    Sign::Never => true,
                }
        };
        marks
            .into_iter()
            .filter(is_used)
            .map(|it| it.path)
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

    /// A command can turn times of access off for what it makes in a folder.
    fn shows_use_of_link(&self, path: &Path) -> bool {
        self.read_link(path);
        self.metadata(path).is_ok_and(|it| it.atime() != 0) && self.reset(path).is_ok()
    }
}
