//! The threads that answer a batch's requests or grade a suite's cases.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::stderr;

const WANTED_DESCRIPTORS: u64 = 65_536;
/// A journal, an init process, a connection, and a command's pipes.
const DESCRIPTORS_PER_WORKER: u64 = 12;
/// An engine and its patterns, with their guard pages and stacks.
const ADDRESS_SPACE_PER_WORKER: u64 = 9 << 30;

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Calls `work` on this thread and on others, `wanted` in all if the machine allows.
pub fn run(wanted: usize, work: impl Fn() + Sync) {
    let (room, limit) =
        (room_for_descriptors(), "ulimit -n").min((room_for_engines(), "ulimit -v"));
    let count = wanted.min(room);
    if count < wanted {
        stderr::warn(format_args!(
            "running {count} at once, not {wanted}; raise `{limit}`"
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
        let current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // One share is the process's own.
    let workers = (limit / DESCRIPTORS_PER_WORKER).saturating_sub(1).max(1);
    usize::try_from(workers).unwrap_or(usize::MAX)
}

fn room_for_engines() -> usize {
    let limit = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    usize::try_from(limit / ADDRESS_SPACE_PER_WORKER).map_or(usize::MAX, |workers| workers.max(1))
}

/// A `wanted` of 0 is the CPUs, 4 at most.
pub fn or_usual(wanted: usize) -> usize {
    if wanted == 0 { cpus().min(4) } else { wanted }
}

/// The results of `work` on each item, in their order.
pub fn map<T: Sync, R: Send + Sync>(
    items: &[T],
    wanted: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let count = or_usual(wanted).min(items.len());
    share(items, work, |worker| run(count, worker))
}

/// As [`map`], for light work that starts no engine. A thread that cannot start is not missed.
pub fn map_quietly<T: Sync, R: Send + Sync>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    share(items, work, |worker| {
        std::thread::scope(|scope| {
            for _ in 1..threads {
                drop(std::thread::Builder::new().spawn_scoped(scope, worker));
            }
            worker();
        });
    })
}

/// `start` calls a worker on each of its threads.
fn share<T: Sync, R: Send + Sync>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    start: impl FnOnce(&(dyn Fn() + Sync)),
) -> Vec<R> {
    let results: Vec<_> = items.iter().map(|item| (item, OnceLock::new())).collect();
    let next = AtomicUsize::new(0);
    start(&|| {
        while let Some((item, result)) = results.get(next.fetch_add(1, Ordering::Relaxed)) {
            result.get_or_init(|| work(item));
        }
    });
    results
        .into_iter()
        .filter_map(|(_, result)| result.into_inner())
        .collect()
}
