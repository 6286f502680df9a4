//! What all of a run's commands together may use.

use serde::{Deserialize, Serialize};

const USUAL_PROCESSES: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Quota {
    Processes,
    Memory,
    Disk,
}

/// The limits on a container, as the operator gave them. Sizes are in bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Quotas {
    pub processes: Option<u64>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
}

impl Quotas {
    pub fn given(self, quota: Quota) -> Option<u64> {
        match quota {
            Quota::Processes => self.processes,
            Quota::Memory => self.memory,
            Quota::Disk => self.disk,
        }
    }

    pub fn limit(self, quota: Quota) -> u64 {
        self.given(quota).unwrap_or_else(|| match quota {
            Quota::Processes => USUAL_PROCESSES,
            // The disk is held in memory too.
            Quota::Memory | Quota::Disk => (installed_memory() / 2) >> 20 << 20,
        })
    }

    /// What a task asks for, as far as these allow.
    pub fn narrowed(self, memory: Option<u64>, disk: Option<u64>) -> Self {
        let narrow = |quota, wanted: Option<u64>| {
            let capped = wanted.map(|wanted| wanted.min(self.limit(quota)));
            capped.or(self.given(quota))
        };
        Self {
            memory: narrow(Quota::Memory, memory),
            disk: narrow(Quota::Disk, disk),
            ..self
        }
    }

    /// Words a quota for the model, and for the operator who reads over its shoulder.
    pub fn name(self, quota: Quota) -> String {
        let limit = self.limit(quota);
        let size = match limit {
            _ if limit.is_multiple_of(1 << 30) => format!("{}GiB", limit >> 30),
            _ => format!("{}MiB", limit >> 20),
        };
        match quota {
            Quota::Processes => {
                format!("the quota of {limit} processes and threads (--max-processes)")
            }
            Quota::Memory => format!("the memory quota of {size} (--max-command-memory)"),
            Quota::Disk => format!("the disk quota of {size} (--max-disk)"),
        }
    }
}

fn installed_memory() -> u64 {
    // SAFETY: the call takes a plain number and returns one.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages
        .unsigned_abs()
        .saturating_mul(rustix::param::page_size() as u64)
}
