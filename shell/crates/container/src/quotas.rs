//! What all of a container's commands together may use.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq)]
pub enum Quota {
    Processes,
    Memory,
    Disk,
}

/// A figure for each quota. Sizes are in bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Quotas<T = Option<u64>> {
    pub processes: T,
    pub memory: T,
    pub disk: T,
}

impl Quota {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Processes, Self::Disk];

    /// Words it for the model, and for the operator who reads over its shoulder.
    pub fn name(self, limit: u64) -> String {
        let size = match limit {
            _ if limit.is_multiple_of(1 << 30) => format!("{}GiB", limit >> 30),
            _ => format!("{}MiB", limit >> 20),
        };
        match self {
            Self::Processes => {
                format!("the quota of {limit} processes and threads (--max-processes)")
            }
            Self::Memory => format!("the memory quota of {size} (--max-command-memory)"),
            Self::Disk => format!("the disk quota of {size} (--max-disk)"),
        }
    }
}

impl<T: Copy> Quotas<T> {
    pub fn from_fn(figure: impl Fn(Quota) -> T) -> Self {
        Self {
            processes: figure(Quota::Processes),
            memory: figure(Quota::Memory),
            disk: figure(Quota::Disk),
        }
    }

    pub fn of(self, quota: Quota) -> T {
        match quota {
            Quota::Processes => self.processes,
            Quota::Memory => self.memory,
            Quota::Disk => self.disk,
        }
    }
}

impl Quotas<u64> {
    pub fn name(self, quota: Quota) -> String {
        quota.name(self.of(quota))
    }
}
