//! How this machine's memory and disk are shared out among containers.
//!
//! A container needs memory for its processes, and for what it writes to a tmpfs. The defaults of all
//! jobs add up to the machine's memory. A trial that asks for more waits until there is that much.

use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};

use nexus_base::{Deadline, Failure, lock};
use nexus_container::{Quota, Quotas};
use nexus_image::Cache;

use crate::disk;
use crate::spec::ContainerSpec;

const USUAL_PROCESSES: u64 = 4096;
/// So many jobs that each would get less are there to wait on a model.
const LEAST_MEMORY: u64 = 256 << 20;
/// A quota up to this stays on a tmpfs, where it is exact.
const SMALL_DISK: u64 = 1 << 30;

static MEMORY: LazyLock<u64> = LazyLock::new(|| {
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

/// What one container gets.
#[derive(Clone, Copy)]
pub struct Allotment {
    pub quotas: Quotas<u64>,
    pub is_on_disk: bool,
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
    fn most(&self, quota: Quota) -> u64 {
        match quota {
            Quota::Processes => USUAL_PROCESSES,
            Quota::Memory => whole_mebibytes(*MEMORY / 4 * 3),
            Quota::Disk => whole_mebibytes(self.room_on_disk().unwrap_or(*MEMORY / 2)),
        }
    }
}

fn whole_mebibytes(bytes: u64) -> u64 {
    (bytes >> 20).max(1) << 20
}

impl Allotment {
    /// The size of the tmpfs that takes the writes, or else of `/dev/shm`.
    pub fn tmpfs_bytes(self) -> u64 {
        if self.is_on_disk {
            self.quotas.memory / 3
        } else {
            self.quotas.disk
        }
    }
}

impl ContainerSpec {
    pub fn limit(&self, quota: Quota) -> u64 {
        let asked = self.quotas.of(quota).or(self.share.of(quota));
        let limit = asked.unwrap_or_else(|| self.capacity.usual(quota));
        match quota {
            Quota::Disk if self.is_on_disk() => limit.min(self.capacity.most(quota)),
            _ => limit,
        }
    }

    pub fn quota_name(&self, quota: Quota) -> String {
        quota.name(self.limit(quota))
    }

    fn is_on_disk(&self) -> bool {
        self.quotas.disk.is_none_or(|bytes| bytes > SMALL_DISK)
            && self.capacity.room_on_disk().is_ok()
    }

    pub(crate) fn allotment(&self) -> Allotment {
        Allotment {
            quotas: Quotas::from_fn(|quota| self.limit(quota)),
            is_on_disk: self.is_on_disk(),
        }
    }

    /// The most memory that it can come to hold.
    pub fn footprint(&self) -> u64 {
        let allotment = self.allotment();
        allotment
            .quotas
            .memory
            .saturating_add(allotment.tmpfs_bytes())
    }

    /// How many such containers the machine's memory holds.
    pub fn how_many_fit(&self) -> usize {
        (*MEMORY / self.footprint()).max(1) as usize
    }

    /// A copy for each of a trial's containers, with what each asks for. Those that ask for nothing
    /// share what is left of one job's default, and all together stay within the operator's quotas.
    pub fn divided(&self, asks: &[Quotas]) -> Vec<Self> {
        let figure = |own: Quotas, quota| {
            let given = self.quotas.of(quota);
            let most = given.unwrap_or_else(|| self.capacity.most(quota));
            let usual = given.unwrap_or_else(|| self.capacity.usual(quota));
            let asked = || {
                asks.iter()
                    .filter_map(|it| Some(u128::from(it.of(quota)?.min(most))))
            };
            let (all, silent) = (asks.len() as u128, (asks.len() - asked().count()) as u128);
            let left = u128::from(usual).saturating_sub(asked().sum());
            let each = (left / silent.max(1)).max(u128::from(usual) / all);
            let total = asked().sum::<u128>() + each * silent;
            let wanted = own.of(quota).map_or(each, |it| it.min(most).into());
            let figure = (wanted * u128::from(most) / total.max(most.into())) as u64;
            match quota {
                Quota::Processes => figure.max(1),
                Quota::Memory | Quota::Disk => whole_mebibytes(figure),
            }
        };
        let copy = |&own: &Quotas| {
            let share = Quotas::from_fn(|quota| Some(figure(own, quota)));
            let stated = |quota| own.of(quota).or(self.quotas.of(quota)).and(share.of(quota));
            Self {
                quotas: Quotas::from_fn(stated),
                share,
                ..self.clone()
            }
        };
        asks.iter().map(copy).collect()
    }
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
