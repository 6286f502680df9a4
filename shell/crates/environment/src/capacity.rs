//! How this machine's memory and disk are shared out among containers.
//!
//! A container needs memory for its processes, and for what it writes to a tmpfs. The defaults of all
//! jobs add up to the machine's memory. A trial that asks for more waits until there is that much.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};

use nexus_base::{Deadline, Failure, lock};
use nexus_container::Quota;
use nexus_image::Cache;

use crate::disk;

const USUAL_PROCESSES: u64 = 4096;
/// So many jobs that each would get less are there to wait on a model.
const LEAST_MEMORY: u64 = 256 << 20;
/// A quota up to this stays on a tmpfs, where it is exact.
pub(crate) const SMALL_DISK: u64 = 1 << 30;

pub(crate) static MEMORY: LazyLock<u64> = LazyLock::new(|| {
    // SAFETY: the call takes a plain number and returns one.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }.unsigned_abs();
    let installed = pages.saturating_mul(rustix::param::page_size() as u64);
    // Inside Docker, the limit of that container.
    let of_cgroup = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    installed.min(of_cgroup.trim().parse().unwrap_or(u64::MAX))
});

/// What all of a command's runs draw on.
#[derive(Clone, Default)]
pub struct Capacity {
    /// Its disk takes the writes, if it can.
    pub(crate) cache: Option<Cache>,
    /// The room on that disk when it was first needed.
    room: Arc<OnceLock<Result<u64, String>>>,
    /// How many runs go at once.
    pub jobs: usize,
}

impl Capacity {
    pub fn with(cache: Cache) -> Self {
        let cache = Some(cache);
        Self {
            cache,
            ..Self::default()
        }
    }

    /// The bytes that trials may write to disk. The error says why their writes are held in memory.
    pub fn room_on_disk(&self) -> Result<u64, String> {
        let find = || disk::room_for_writes(self.cache.as_ref().ok_or("there is no cache")?);
        self.room.get_or_init(find).clone()
    }

    /// A folder on the disk that takes the writes, if one does.
    pub fn folder_on_disk(&self) -> Option<PathBuf> {
        self.room_on_disk().ok()?;
        self.cache.as_ref()?.own_folder().ok()
    }

    pub(crate) fn usual(&self, quota: Quota) -> u64 {
        let jobs = self.jobs.max(1) as u64;
        let memory = (*MEMORY / 4 * 3 / jobs).min(*MEMORY / 2);
        match quota {
            Quota::Processes => USUAL_PROCESSES,
            Quota::Memory => whole_mebibytes(memory.max(LEAST_MEMORY)),
            Quota::Disk => whole_mebibytes(match self.room_on_disk() {
                Ok(room) => (room / 2 / jobs).max(SMALL_DISK),
                Err(_) => (*MEMORY / jobs - memory).max(LEAST_MEMORY),
            }),
        }
    }

    /// The most that a task may ask for.
    pub(crate) fn most(&self, quota: Quota) -> u64 {
        match quota {
            Quota::Processes => USUAL_PROCESSES,
            Quota::Memory => whole_mebibytes(*MEMORY / 4 * 3),
            Quota::Disk => whole_mebibytes(self.room_on_disk().unwrap_or(*MEMORY / 2)),
        }
    }
}

pub(crate) fn whole_mebibytes(bytes: u64) -> u64 {
    (bytes >> 20).max(1) << 20
}

static RESERVED: Mutex<u64> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// Memory that is set aside for one trial.
pub struct Reservation(u64);

impl Reservation {
    /// Waits until the machine has so much beside the other trials'. One that needs more runs alone.
    pub fn take(bytes: u64) -> Result<Self, Failure> {
        let (bytes, forever) = (
            bytes.min(*MEMORY),
            Deadline::after(std::time::Duration::MAX),
        );
        loop {
            let mut reserved = lock(&RESERVED);
            if *reserved + bytes <= *MEMORY {
                *reserved += bytes;
                return Ok(Self(bytes));
            }
            drop(RELEASED.wait_timeout(reserved, forever.next_slice()?));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *lock(&RESERVED) -= self.0;
        RELEASED.notify_all();
    }
}
