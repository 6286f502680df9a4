//! Gives the operator what a container's other users left in a write grant. An ordinary user could not
//! even remove it otherwise.
//!
//! Containers of any process may share the grant, so the last one to end does it for all. Each holds a
//! shared lock on the grant, from an offset that is the time at which the first of them began.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nexus_base::{Deadline, stderr};
use nexus_container::confinement;
use nexus_container::open_folder;
use nexus_container::protocol::IdRange;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Stat};
use rustix::process::{getegid, geteuid};

/// A file's times come from a clock that lags by up to this many nanoseconds.
const CLOCK_LAG: i64 = 10_000_000;
/// Every such time in nanoseconds is past this.
const FIRST_LOCKED_BYTE: i64 = 1 << 60;

/// It acts when it is dropped, which must be after the container has ended.
pub struct HandBack {
    grant: PathBuf,
    range: IdRange,
    locked: File,
    /// What had the range's ids before, as Podman's volumes do. Nothing in those is touched.
    foreign: HashSet<(u64, u64)>,
}

impl HandBack {
    /// `None` if the grant cannot be opened, by a command either, or if the run is over.
    pub fn new(grant: &Path, range: IdRange, began: Timestamp, deadline: Deadline) -> Option<Self> {
        let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        let locked = File::from(fs::open(grant, flags, Mode::empty()).ok()?);
        let own_start = began.as_nanosecond() as i64 - CLOCK_LAG;
        let since = others_start(&locked).unwrap_or(own_start);
        // On a file it would stand in the way of the commands' own locks.
        if grant.is_dir() {
            set_lock(&locked, libc::F_RDLCK as _, since);
        }
        let mut foreign = HashSet::new();
        let note = |_: BorrowedFd, _: &CStr, found: &Stat| {
            let changed = found
                .st_ctime
                .saturating_mul(1_000_000_000)
                .saturating_add(found.st_ctime_nsec as i64);
            let is_foreign = changed < since && range.holds(found.st_uid, found.st_gid);
            foreign.extend(is_foreign.then(|| identity(found)));
            !is_foreign && deadline.check().is_ok()
        };
        drop(confinement::as_owner_of_range(|| walk(grant, note)));
        deadline.check().ok().map(|()| Self {
            grant: grant.to_owned(),
            range,
            locked,
            foreign,
        })
    }
}

impl Drop for HandBack {
    fn drop(&mut self) {
        // First, or two that end together would each leave it to the other.
        set_lock(&self.locked, libc::F_UNLCK as _, FIRST_LOCKED_BYTE);
        if others_start(&self.locked).is_some() {
            return;
        }
        let (uid, gid) = (Some(geteuid()), Some(getegid()));
        let take = |parent: BorrowedFd, name: &CStr, found: &Stat| {
            let is_foreign = self.foreign.contains(&identity(found));
            if !is_foreign && self.range.holds(found.st_uid, found.st_gid) {
                let _ = fs::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW);
            }
            !is_foreign
        };
        if let Err(error) = confinement::as_owner_of_range(|| walk(&self.grant, take)).flatten() {
            let grant = self.grant.display();
            stderr::warn(format_args!(
                "other users of the image may still own files in {grant}: {error}"
            ));
        }
    }
}

fn identity(found: &Stat) -> (u64, u64) {
    (found.st_dev as _, found.st_ino)
}

/// Makes a request about the locks of this open file, from `start` on.
fn about_locks(file: &File, request: i32, kind: i32, start: i64) -> Option<libc::flock> {
    // SAFETY: the structure is plain numbers, and the request reads and writes one such.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start) = (kind as _, start);
        (libc::fcntl(file.as_raw_fd(), request, &mut lock) == 0).then_some(lock)
    }
}

/// On a file system with no locks, each container acts for itself.
fn set_lock(file: &File, kind: i32, start: i64) {
    about_locks(file, libc::F_OFD_SETLK, kind, start);
}

fn others_start(file: &File) -> Option<i64> {
    let held = about_locks(
        file,
        libc::F_OFD_GETLK,
        libc::F_WRLCK as _,
        FIRST_LOCKED_BYTE,
    )?;
    (held.l_type != libc::F_UNLCK as i16 && held.l_start >= FIRST_LOCKED_BYTE)
        .then_some(held.l_start)
}

/// `visit` gets each entry, and says whether to look inside. The walk holds one folder open, and climbs
/// back by `..`, so no depth is too great.
fn walk(top: &Path, mut visit: impl FnMut(BorrowedFd, &CStr, &Stat) -> bool) -> io::Result<()> {
    let mut enter = |parent: BorrowedFd, name: &CStr| {
        let found = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let is_wanted =
            visit(parent, name, &found) && fs::FileType::from_raw_mode(found.st_mode).is_dir();
        is_wanted.then(|| open_folder(parent, name).ok())?
    };
    let Some(mut folder) = enter(CWD, &CString::new(top.as_os_str().as_encoded_bytes())?) else {
        return Ok(());
    };
    let mut levels = vec![(identity(&fs::fstat(&folder)?), names_in(&folder)?)];
    while let Some((_, names)) = levels.last_mut() {
        if let Some(name) = names.pop() {
            if let Some(inner) = enter(folder.as_fd(), &name) {
                levels.push((identity(&fs::fstat(&inner)?), names_in(&inner)?));
                folder = inner;
            }
            continue;
        }
        levels.pop();
        if let Some((parent, _)) = levels.last() {
            folder = fs::openat(&folder, c"..", OFlags::CLOEXEC, Mode::empty())?;
            if identity(&fs::fstat(&folder)?) != *parent {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
        }
    }
    Ok(())
}

fn names_in(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let entries = fs::Dir::new(folder.try_clone()?)?.flatten();
    let names = entries.map(|entry| entry.file_name().to_owned());
    Ok(names
        .filter(|name| !matches!(name.to_bytes(), b"." | b".."))
        .collect())
}
