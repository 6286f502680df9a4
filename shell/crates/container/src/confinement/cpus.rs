//! Gives an environment a number of the machine's CPUs: those that this process uses least.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// How many environments are on each CPU.
static TENANTS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn tenants() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    TENANTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct CpuLease(Vec<usize>);

impl CpuLease {
    /// The init process's commands inherit the CPUs.
    pub fn take(init: Pid, count: usize) -> io::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|cpu| allowed.is_set(*cpu))
            .collect();
        // Or the shards on one machine would all begin with its first CPU.
        let offset = getpid().as_raw_pid().unsigned_abs() as usize % cpus.len();
        cpus.rotate_left(offset);

        let (mut tenants, mut chosen) = (tenants(), CpuSet::new());
        cpus.sort_by_key(|cpu| tenants.get(cpu).copied().unwrap_or_default());
        cpus.truncate(count);
        cpus.iter().for_each(|cpu| chosen.set(*cpu));
        sched_setaffinity(Some(init), &chosen)?;
        for cpu in &cpus {
            *tenants.entry(*cpu).or_default() += 1;
        }
        Ok(Self(cpus))
    }
}

impl Drop for CpuLease {
    fn drop(&mut self) {
        for cpu in &self.0 {
            tenants().entry(*cpu).and_modify(|count| *count -= 1);
        }
    }
}
