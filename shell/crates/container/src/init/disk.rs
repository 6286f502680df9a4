//! Measures what a container has written. A tmpfs knows that, and refuses the rest itself. Without
//! root, folders on a disk can only be walked, which is slow. So the disk's free space is watched, and
//! they are walked once it has fallen by enough that they might be over the quota.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::memory::MEMORY_FILE;
use crate::confined::Disks;
use crate::processes;
use crate::restricted_thread::RestrictedThread;

/// The least that a file counts for, so that the quota bounds their number too.
const ENTRY_BYTES: u64 = 4096;
/// With less than this free, the host's disk is about to be full.
const LAST_BYTES: u64 = 128 << 20;

pub struct Disk {
    /// The tmpfs, if that takes all writes but those to volumes.
    in_memory: Option<OwnedFd>,
    on_host: Arc<[OwnedFd]>,
    walker: Option<RestrictedThread>,
    room: Arc<AtomicU64>,
    limit: u64,
    /// What the last walk found, and all that the disk has lost since.
    on_host_at_most: u64,
    /// The disk's free bytes and free files.
    free: [u64; 2],
}

impl Disk {
    pub fn new(disks: Disks, limit: u64) -> Self {
        disks.room.store(limit, Ordering::Relaxed);
        let mut disk = Self {
            in_memory: disks.in_memory,
            on_host: disks.on_host.into(),
            walker: disks.walker,
            room: disks.room,
            limit,
            on_host_at_most: 0,
            free: [0; 2],
        };
        disk.note_free_space();
        disk
    }

    /// Whether nothing but this process holds it to its quota.
    pub fn is_polled(&self) -> bool {
        !self.on_host.is_empty()
    }

    /// The bytes in use. It may be too high while it is under the limit, and is the limit itself if
    /// a tmpfs is full.
    pub fn used(&mut self) -> u64 {
        let in_memory = match self.in_memory.as_ref().map(fs::fstatvfs) {
            Some(Ok(usage)) if usage.f_bavail == 0 || usage.f_favail == 0 => self.limit,
            Some(Ok(usage)) => (usage.f_blocks - usage.f_bfree) * usage.f_frsize,
            _ => 0,
        };
        let has_changed = self.note_free_space();
        let is_in_doubt = in_memory.saturating_add(self.on_host_at_most) >= self.limit;
        if let (Some(walker), true) = (&self.walker, has_changed && is_in_doubt) {
            let (folders, in_open_files) = (Arc::clone(&self.on_host), self.in_memory.is_none());
            let walked = walker.run(move || measure(&folders, in_open_files));
            self.on_host_at_most = walked.unwrap_or(self.on_host_at_most);
        }
        let used = in_memory.saturating_add(self.on_host_at_most);
        // Only what is known for sure counts, since a refusal is final.
        let room = if used < self.limit { self.limit } else { 0 };
        self.room.store(room, Ordering::Relaxed);
        used
    }

    /// Says whether it has changed.
    fn note_free_space(&mut self) -> bool {
        let Some(Ok(disk)) = self.on_host.first().map(fs::fstatvfs) else {
            return false;
        };
        let now = [disk.f_bavail * disk.f_frsize, disk.f_ffree];
        let before = std::mem::replace(&mut self.free, now);
        let [bytes, files] = [0, 1].map(|index| before[index].saturating_sub(now[index]));
        self.on_host_at_most =
            (self.on_host_at_most).saturating_add(bytes.max(files * ENTRY_BYTES));
        now != before
    }

    pub fn is_host_nearly_full(&self) -> bool {
        self.is_polled() && self.free[0] < LAST_BYTES
    }
}

fn measure(places: &[OwnedFd], counts_open_files: bool) -> u64 {
    let mut seen = HashSet::new();
    let mut size_of = |file: &Stat| {
        let may_repeat = file.st_nlink != 1 && !FileType::from_raw_mode(file.st_mode).is_dir();
        if may_repeat && !seen.insert(file.st_ino) {
            return 0;
        }
        (file.st_blocks as u64 * 512).max(ENTRY_BYTES)
    };
    let (mut total, mut open) = (0, Vec::new());
    for place in places {
        total += fs::fstat(place).map_or(0, |file| size_of(&file));
        open.extend(list(place, c".").ok());
        while let Some(folder) = open.last_mut() {
            let (Some(Ok(entry)), Ok(folder)) = (folder.next(), folder.fd()) else {
                open.pop();
                continue;
            };
            let name = entry.file_name();
            let Ok(file) = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            if name == c"." || name == c".." {
                continue;
            }
            total += size_of(&file);
            if FileType::from_raw_mode(file.st_mode).is_dir() {
                match list(folder, name) {
                    // What is nested deeper than we can hold open could hide anything.
                    Err(Errno::MFILE) => return u64::MAX,
                    inner => open.extend(inner),
                }
            }
        }
    }
    total
        + if counts_open_files {
            bytes_in_deleted_files()
        } else {
            0
        }
}

fn list(parent: impl AsFd, name: &std::ffi::CStr) -> Result<Dir, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(fs::openat(parent, name, flags, Mode::empty())?)
}

/// A file that is open keeps its blocks, though no folder has it.
fn bytes_in_deleted_files() -> u64 {
    let (all, mut seen) = (processes::descendants(), HashSet::new());
    let files = all.iter().flat_map(|process| {
        process.open_files(|name| name.ends_with(b" (deleted)") && !name.starts_with(MEMORY_FILE))
    });
    files
        .filter(|file| file.nlink() == 0 && seen.insert((file.dev(), file.ino())))
        .map(|file| file.blocks() * 512)
        .sum()
}
