//! The threads that answer a batch's requests or grade a suite's cases.

use std::num::NonZeroUsize;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::stderr;

const WANTED_DESCRIPTORS: u64 = 65_536;
/// A journal, a keeper, a connection, and a command's pipes.
const DESCRIPTORS_PER_WORKER: u64 = 12;

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Calls `work` on this thread and on others, `wanted` in all if the machine allows.
pub fn run(wanted: usize, work: impl Fn() + Sync) {
    let count = wanted.min(room_for_descriptors());
    if count < wanted {
        stderr::warn(format_args!(
            "running {count} at once, not {wanted}; raise `ulimit -n`"
        ));
    }
    std::thread::scope(|scope| {
        for started in 1..count {
            if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, &work) {
                stderr::warn(format_args!(
                    "running {started} at once, not {wanted}: cannot start a thread: {error}; raise `ulimit -u`"
                ));
                break;
            }
        }
        work();
    });
}

/// Raises the soft limit, and gives how many workers fit beneath it.
fn room_for_descriptors() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        );
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // One share is the process's own.
    let workers = (limit / DESCRIPTORS_PER_WORKER).saturating_sub(1).max(1);
    usize::try_from(workers).unwrap_or(usize::MAX)
}
