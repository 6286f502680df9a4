//! Measures an environment against its quotas. Without cgroups the kernel has no cap on a total of
//! memory, so that is polled, and more often as it comes nearer.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::memory::{Segment, bytes_in_memory_files, share_of_memory};
use crate::disk::SharedDisk;
use crate::processes::{self, Process};
use crate::quotas::{Quota, Quotas};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// About as fast as programs can fill memory, or a disk's cache.
const BYTES_PER_SECOND: f64 = 4e9;
/// A program that is refused a process gets this long to cope.
const CROWDING_GRACE: Duration = Duration::from_secs(1);
/// What may still be written on a disk that is over its quota, to make room, and by the checks.
const SLACK_BYTES: u64 = 1 << 20;
const SLACK_BYTES_OF_CHECKS: u64 = 256 << 20;
/// Each command may write a little before it is seen, so this far past the quota none starts.
const MAX_EXCESS_BYTES: u64 = 2 << 30;

pub struct Breach {
    pub quota: Quota,
    /// The session to end. `None` if no one is mainly to blame.
    pub session: Option<Pid>,
    pub program: String,
    /// The process in it that is most to blame.
    pub heaviest: Option<Pid>,
}

pub struct Watchdog {
    quotas: Quotas<u64>,
    /// Only under namespaces is there one.
    disk: Option<SharedDisk>,
    /// The use of the disk at which a writer is ended. It is above the quota once that is passed.
    disk_ceiling: u64,
    pub is_checking: bool,
    due: Instant,
    pause: Duration,
    crowded_since: Option<Instant>,
    /// Tells whether processes have come or gone since the last look.
    sum_of_ids: i64,
    /// The bytes that each process had written at the last look.
    written: HashMap<Pid, u64>,
}

impl Watchdog {
    pub fn new(quotas: Quotas<u64>, disk: Option<SharedDisk>) -> Self {
        let is_polled = disk.as_ref().is_some_and(|it| it.lock().is_polled());
        Self {
            quotas,
            disk,
            disk_ceiling: quotas.disk,
            is_checking: false,
            due: Instant::now(),
            pause: pause_for(
                quotas
                    .memory
                    .min(if is_polled { quotas.disk } else { u64::MAX }),
            ),
            crowded_since: None,
            sum_of_ids: 0,
            written: HashMap::new(),
        }
    }

    pub fn name(&self, quota: Quota) -> String {
        self.quotas.name(quota)
    }

    pub fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Says that a command begins. Nothing is watched while nothing runs.
    pub fn expect_growth(&mut self) {
        if self.time_left().is_zero() {
            self.due = Instant::now() + self.pause;
        }
    }

    fn disk_used(&self) -> u64 {
        self.disk.as_ref().map_or(0, |it| it.lock().used())
    }

    pub fn is_polled(&self) -> bool {
        self.disk.as_ref().is_some_and(|it| it.lock().is_polled())
    }

    pub fn is_disk_full(&self) -> bool {
        self.disk_used() >= self.quotas.disk
    }

    /// Says whether the disk is full. If so, nobody is blamed for what it holds now.
    pub fn note_disk(&mut self) -> bool {
        let used = self.disk_used();
        self.raise_ceiling(used);
        used >= self.quotas.disk
    }

    fn raise_ceiling(&mut self, used: u64) {
        self.disk_ceiling = match (self.is_checking, used >= self.quotas.disk) {
            (true, _) => used
                .max(self.quotas.disk)
                .saturating_add(SLACK_BYTES_OF_CHECKS),
            (false, true) => used.saturating_add(SLACK_BYTES),
            (false, false) => self.quotas.disk,
        };
    }

    pub fn is_disk_far_past_quota(&self) -> bool {
        self.disk_ceiling > self.quotas.disk.saturating_add(MAX_EXCESS_BYTES)
    }

    /// Who has been writing most, if the disk has just filled up. Also gives the room that is left.
    fn filler(&mut self, all: &[Process]) -> (u64, Option<Breach>) {
        let Some(mut disk) = self.disk.as_ref().map(SharedDisk::lock) else {
            return (u64::MAX, None);
        };
        disk.note_writes(all);
        let (used, is_polled, has_hidden_files) =
            (disk.used(), disk.is_polled(), disk.may_hide_files());
        let room = match is_polled {
            true => self
                .disk_ceiling
                .saturating_sub(used)
                .min(disk.room_on_host()),
            false => u64::MAX,
        };
        drop(disk);
        let written = |it: &Process| (it.pid, processes::io_count(it.pid, "wchar"));
        let before = std::mem::replace(&mut self.written, all.iter().map(written).collect());
        if used < self.disk_ceiling && !has_hidden_files {
            if used < self.quotas.disk {
                self.raise_ceiling(used);
            }
            return (room, None);
        }
        self.raise_ceiling(used);
        let growth =
            |it: &Process| self.written[&it.pid].saturating_sub(*before.get(&it.pid).unwrap_or(&0));
        let weights = Vec::from_iter(all.iter().map(|process| (process, growth(process))));
        let breach = match blame(Quota::Disk, &weights) {
            (breach, 1..) if !has_hidden_files && !self.is_disk_far_past_quota() => Some(breach),
            // What is written through a mapping shows in no count, and a tmpfs has refused it.
            (breach, _) => is_polled.then_some(Breach {
                session: None,
                heaviest: None,
                ..breach
            }),
        };
        (room, breach)
    }

    /// The run's segments that nothing has attached. Only under namespaces are there any.
    fn detached_segments(&self) -> Vec<Segment> {
        if self.disk.is_some() {
            Segment::detached()
        } else {
            Vec::new()
        }
    }

    /// Says whether they alone were over the memory quota.
    pub fn free_excess_segments(&self) -> bool {
        let segments = self.detached_segments();
        let bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        let is_excess = bytes > 0 && bytes > self.quotas.memory;
        if is_excess {
            segments.iter().for_each(Segment::free);
        }
        is_excess
    }

    /// Whether the quota was full before the command that has just left.
    pub fn was_crowded(&self) -> bool {
        ids_in_use(&processes::descendants()) + 1 >= self.quotas.processes
    }

    /// Who is to blame, if there is no room for a process.
    pub fn crowd(&self) -> Option<Breach> {
        let all = processes::descendants();
        (ids_in_use(&all) >= self.quotas.processes).then(|| blame_for_crowding(&all))
    }

    pub fn look(&mut self) -> Option<Breach> {
        let began = Instant::now();
        let all = processes::descendants();
        let (used, breach) = self.weigh(&all);
        let (disk_room, filler) = self.filler(&all);
        self.pause = pause_for(self.quotas.memory.saturating_sub(used).min(disk_room));
        // So that watching takes a tenth of one CPU at most.
        self.due = Instant::now() + self.pause.max(began.elapsed() * 10).min(LONGEST_PAUSE * 4);
        let (count, limit) = (threads(&all), self.quotas.processes);
        // One that keeps trying, as a fork bomb does, hovers just under the limit.
        let sum_of_ids = all
            .iter()
            .map(|process| i64::from(process.pid.as_raw_pid()))
            .sum();
        let margin = if std::mem::replace(&mut self.sum_of_ids, sum_of_ids) == sum_of_ids {
            0
        } else {
            limit / 50
        };
        let is_crowded = ids_in_use(&all) >= limit - margin;
        self.crowded_since = is_crowded.then(|| self.crowded_since.unwrap_or(began));
        let has_passed = count > limit
            || self
                .crowded_since
                .is_some_and(|since| since.elapsed() >= CROWDING_GRACE);
        breach
            .or(filler)
            .or_else(|| has_passed.then(|| blame_for_crowding(&all)))
    }

    fn weigh(&self, all: &[Process]) -> (u64, Option<Breach>) {
        let segments = self.detached_segments();
        let limit = self
            .quotas
            .memory
            .saturating_sub(segments.iter().map(|segment| segment.bytes).sum());
        let mut seen_files = HashSet::new();
        let in_files: Vec<_> = all
            .iter()
            .map(|process| bytes_in_memory_files(process, &mut seen_files))
            .collect();
        // Resident sizes are quick to read, but count a shared page for each of its users.
        let at_most = all
            .iter()
            .map(|process| process.resident_bytes)
            .chain(in_files.iter().copied())
            .sum();
        if at_most <= limit {
            return (at_most, None);
        }
        let weights: Vec<_> = all
            .iter()
            .zip(in_files)
            .map(|(process, in_files)| (process, share_of_memory(process, in_files)))
            .collect();
        let used = weights.iter().map(|(_, weight)| weight).sum();
        if used > limit {
            segments.iter().for_each(Segment::free);
        }
        (
            used,
            (used > limit).then(|| blame(Quota::Memory, &weights).0),
        )
    }
}

fn pause_for(spare_bytes: u64) -> Duration {
    Duration::from_secs_f64(spare_bytes as f64 / BYTES_PER_SECOND)
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

fn threads(all: &[Process]) -> u64 {
    all.iter().map(|process| process.threads).sum()
}

/// A session or a group holds on to the id of a leader that has exited.
fn ids_in_use(all: &[Process]) -> u64 {
    let ids: HashSet<_> = all
        .iter()
        .flat_map(|process| [Some(process.pid), process.group, process.session])
        .flatten()
        .collect();
    threads(all) + (ids.len() - all.len()) as u64
}

/// The heaviest session, and its weight.
fn blame(quota: Quota, weights: &[(&Process, u64)]) -> (Breach, u64) {
    let mut sessions = HashMap::<_, u64>::new();
    for (process, weight) in weights {
        *sessions.entry(process.session).or_default() += weight;
    }
    let (session, weight) = sessions
        .into_iter()
        .max_by_key(|(_, weight)| *weight)
        .unwrap_or_default();
    let heaviest = weights
        .iter()
        .filter(|(process, _)| process.session == session)
        .max_by_key(|(_, weight)| weight);
    let program = heaviest
        .map(|(process, _)| process.program.clone())
        .unwrap_or_default();
    (
        Breach {
            quota,
            session,
            program,
            heaviest: heaviest.map(|(process, _)| process.pid),
        },
        weight,
    )
}

fn blame_for_crowding(all: &[Process]) -> Breach {
    let weights: Vec<_> = all
        .iter()
        .map(|process| (process, process.threads))
        .collect();
    let (breach, weight) = blame(Quota::Processes, &weights);
    Breach {
        session: breach.session.filter(|_| weight * 4 >= threads(all)),
        ..breach
    }
}
