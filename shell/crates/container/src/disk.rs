//! Measures what a container has written. A tmpfs knows that, and refuses the rest itself. Without
//! root, folders on a disk can only be walked, which is slow. So they are walked only once they may be
//! over the quota, by the fall in the disk's free space or by what the container's processes have written.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{self, AtFlags, Dir, FileType, Stat};
use rustix::io::Errno;

use crate::folders::open_folder;
use crate::processes::{self, MEMORY_FILE, Process};
use crate::restricted_thread::RestrictedThread;

/// The least that a file counts for, so that the quota bounds their number too.
const ENTRY_BYTES: u64 = 4096;
/// With less than this free, the host's disk is about to be full.
const LAST_BYTES: u64 = 1 << 30;

/// Shared by the watchdog, and by the thread that answers `fallocate`.
#[derive(Clone)]
pub struct SharedDisk(Arc<Mutex<Disk>>);

pub struct Disk {
    /// A folder on the tmpfs, if that takes all writes but those to volumes.
    in_memory: Option<OwnedFd>,
    /// The folder that takes them otherwise, and the volumes. No `..` leads out of these.
    on_host: Arc<[OwnedFd]>,
    /// The most that the trial's other containers may have put in those volumes.
    of_others: u64,
    /// If there are any, a thread that can look into every folder there.
    walker: Option<RestrictedThread>,
    limit: u64,
    /// What the last walk found, and all that may have been added since.
    on_host_at_most: u64,
    /// The disk's free bytes and free files.
    free: [u64; 2],
    /// What the kernel counts as written to any disk by the container's processes.
    dirtied: u64,
    /// All that they have written or allocated, whatever they have deleted since.
    taken: u64,
    /// What that was when they were last thought to hide files.
    taken_when_suspected: u64,
}

/// What a walk finds.
#[derive(Default)]
struct Usage {
    bytes: u64,
    entries: u64,
}

impl SharedDisk {
    pub fn new(
        in_memory: Option<OwnedFd>,
        on_host: Vec<OwnedFd>,
        limit: u64,
        of_others: u64,
    ) -> std::io::Result<Self> {
        let mut disk = Disk {
            in_memory,
            walker: (!on_host.is_empty())
                .then(RestrictedThread::spawn)
                .transpose()?,
            on_host: on_host.into(),
            limit,
            of_others,
            on_host_at_most: 0,
            free: [0; 2],
            dirtied: 0,
            taken: 0,
            taken_when_suspected: 0,
        };
        disk.note_free_space();
        Ok(Self(Arc::new(Mutex::new(disk))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk {
    /// Whether nothing but this process holds it to its quota.
    pub fn is_polled(&self) -> bool {
        !self.on_host.is_empty()
    }

    /// The bytes in use. It may be too high while it is under the limit, and is the limit itself if
    /// a tmpfs is full.
    pub fn used(&mut self) -> u64 {
        self.used_beside(0)
    }

    /// Says whether so much more fits, and if so counts it.
    pub fn admit(&mut self, bytes: u64) -> bool {
        let fits = self.used_beside(bytes).saturating_add(bytes) <= self.limit;
        if fits {
            self.note_taken(bytes);
        }
        fits
    }

    fn used_beside(&mut self, wanted: u64) -> u64 {
        let in_memory = match self.in_memory.as_ref().map(fs::fstatvfs) {
            Some(Ok(usage)) if usage.f_bavail == 0 || usage.f_favail == 0 => self.limit,
            Some(Ok(usage)) => (usage.f_blocks - usage.f_bfree) * usage.f_frsize,
            _ => 0,
        };
        self.note_free_space();
        let room = self.limit.saturating_sub(in_memory).saturating_sub(wanted);
        // Only a walk shows what was deleted: the free space may rise much later.
        if let Some(walker) = &self.walker
            && self.on_host_at_most >= room
        {
            let (folders, has_own) = (Arc::clone(&self.on_host), self.in_memory.is_none());
            let walked = walker.run(move || {
                let (own, volumes) = folders.split_at(has_own.into());
                let deleted = if has_own { bytes_in_deleted_files() } else { 0 };
                (measure(own).bytes.saturating_add(deleted), measure(volumes))
            });
            let walked = walked.map(|(own, volumes)| own.saturating_add(self.share_of(&volumes)));
            self.on_host_at_most = walked.unwrap_or(self.on_host_at_most);
        }
        in_memory.saturating_add(self.on_host_at_most)
    }

    /// A container is not blamed for what another wrote. But a process that nobody reaps leaves no count
    /// of its writes, so it gets what the others cannot account for.
    fn share_of(&self, volumes: &Usage) -> u64 {
        let written = self.taken.saturating_add(volumes.entries * ENTRY_BYTES);
        written.clamp(volumes.bytes.saturating_sub(self.of_others), volumes.bytes)
    }

    fn note_free_space(&mut self) {
        let Some(Ok(disk)) = self.on_host.first().map(fs::fstatvfs) else {
            return;
        };
        let now = [disk.f_bavail * disk.f_frsize, disk.f_ffree];
        let before = std::mem::replace(&mut self.free, now);
        let [bytes, files] = [0, 1].map(|index| before[index].saturating_sub(now[index]));
        self.on_host_at_most = self
            .on_host_at_most
            .saturating_add(bytes.max(files * ENTRY_BYTES));
    }

    /// The free space does not fall while as much is deleted elsewhere on the disk.
    pub fn note_writes(&mut self, all: &[Process]) {
        let dirtied = |pid| processes::io_count(pid, "write_bytes");
        let of_living: u64 = all.iter().map(|process| dirtied(process.pid)).sum();
        let now = of_living + processes::bytes_dirtied_by_the_reaped();
        let before = std::mem::replace(&mut self.dirtied, now);
        if self.is_polled() && now > before {
            self.note_taken(now - before);
        }
    }

    fn note_taken(&mut self, bytes: u64) {
        self.taken = self.taken.saturating_add(bytes);
        self.on_host_at_most = self.on_host_at_most.saturating_add(bytes);
    }

    /// What may be written before the host's disk is nearly full.
    pub fn room_on_host(&self) -> u64 {
        self.free[0].saturating_sub(LAST_BYTES)
    }

    /// Whether files that no walk finds may be what fills the host's disk. Those are deleted, and kept
    /// by a mapping or in a socket. It says so once.
    pub fn may_hide_files(&mut self) -> bool {
        let is_suspect = self.is_polled()
            && self.room_on_host() == 0
            && self.taken - self.taken_when_suspected > self.limit;
        if is_suspect {
            self.taken_when_suspected = self.taken;
        }
        is_suspect
    }
}

fn measure(places: &[OwnedFd]) -> Usage {
    let (mut usage, mut seen) = (Usage::default(), HashSet::new());
    let mut count = |file: &Stat| {
        let may_repeat = file.st_nlink != 1 && !FileType::from_raw_mode(file.st_mode).is_dir();
        if !may_repeat || seen.insert(file.st_ino) {
            usage.bytes += (file.st_blocks as u64 * 512).max(ENTRY_BYTES);
            usage.entries += 1;
        }
    };
    let mut open = Vec::new();
    for place in places {
        fs::fstat(place).iter().for_each(&mut count);
        open.extend(open_folder(place, c".").and_then(Dir::new).ok());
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
            count(&file);
            if FileType::from_raw_mode(file.st_mode).is_dir() {
                match open_folder(folder, name).and_then(Dir::new) {
                    // What is nested deeper than we can hold open could hide anything.
                    Err(Errno::MFILE) => {
                        return Usage {
                            bytes: u64::MAX,
                            ..usage
                        };
                    }
                    inner => open.extend(inner),
                }
            }
        }
    }
    usage
}

/// A file that is open keeps its blocks, though no folder has it.
fn bytes_in_deleted_files() -> u64 {
    let (all, mut seen) = (processes::descendants(), HashSet::new());
    let files = all.iter().flat_map(|process| {
        process.open_files(|name| {
            name.ends_with(b" (deleted)")
                && ![MEMORY_FILE, b"/dev/shm/"]
                    .iter()
                    .any(|it| name.starts_with(it))
        })
    });
    files
        .filter(|file| file.nlink() == 0 && seen.insert((file.dev(), file.ino())))
        .map(|file| file.blocks() * 512)
        .sum()
}
