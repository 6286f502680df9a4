//! Measures an environment against its quotas. Without cgroups the kernel has no cap on a total of
//! memory, so that is polled, and more often as it comes nearer.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::memory::{Segment, bytes_in_memory_files, share_of_memory};
use crate::processes::{self, Process};
use crate::protocol::{Confinement, Plan};
use crate::quotas::{Quota, Quotas};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// About as fast as programs can fill memory.
const BYTES_PER_SECOND: f64 = 4e9;
/// A program that is refused a process gets this long to cope.
const CROWDING_GRACE: Duration = Duration::from_secs(1);

pub struct Breach {
    pub quota: Quota,
    /// The session to end. `None` if no one is mainly to blame.
    pub session: Option<Pid>,
    pub program: String,
    /// The process in it that is most to blame.
    pub heaviest: Option<Pid>,
}

pub struct Watchdog {
    quotas: Quotas,
    /// An unconfined run has only the quotas that the operator named.
    has_defaults: bool,
    /// A folder on the file system that the disk quota bounds.
    disk: Option<OwnedFd>,
    due: Instant,
    pause: Duration,
    crowded_since: Option<Instant>,
    /// Tells whether processes have come or gone since the last look.
    sum_of_ids: i64,
    was_disk_full: bool,
    /// The bytes that each session had written at the last look.
    written: HashMap<Option<Pid>, u64>,
}

impl Watchdog {
    pub fn new(plan: &Plan, disk: Option<OwnedFd>) -> Self {
        let mut watchdog = Self {
            quotas: plan.quotas,
            has_defaults: !matches!(plan.confinement, Confinement::None),
            disk,
            due: Instant::now(),
            pause: LONGEST_PAUSE,
            crowded_since: None,
            sum_of_ids: 0,
            was_disk_full: false,
            written: HashMap::new(),
        };
        watchdog.pause = pause_for(watchdog.limit(Quota::Memory));
        watchdog
    }

    fn limit(&self, quota: Quota) -> u64 {
        if self.has_defaults {
            self.quotas.limit(quota)
        } else {
            self.quotas.given(quota).unwrap_or(u64::MAX)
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

    pub fn is_disk_full(&self) -> bool {
        let usage = self
            .disk
            .as_ref()
            .and_then(|disk| rustix::fs::fstatvfs(disk).ok());
        usage.is_some_and(|usage| usage.f_bavail == 0 || usage.f_favail == 0)
    }

    /// Says whether the disk is full. If so, nobody is blamed for that from now on.
    pub fn note_disk(&mut self) -> bool {
        self.was_disk_full = self.is_disk_full();
        self.was_disk_full
    }

    /// Who has been writing most, if the disk has just filled up.
    fn filler(&mut self, all: &[Process]) -> Option<Breach> {
        self.disk.as_ref()?;
        let mut written = HashMap::<_, u64>::new();
        for process in all {
            *written.entry(process.session).or_default() +=
                process.bytes_written().unwrap_or_default();
        }
        let before = std::mem::replace(&mut self.written, written);
        let (was_full, is_full) = (self.was_disk_full, self.note_disk());
        let growth = |process: &&Process| {
            self.written[&process.session]
                .saturating_sub(*before.get(&process.session).unwrap_or(&0))
        };
        let writer = all
            .iter()
            .max_by_key(growth)
            .filter(|writer| is_full && !was_full && growth(writer) > 0)?;
        Some(Breach {
            quota: Quota::Disk,
            session: writer.session,
            program: writer.program.clone(),
            heaviest: Some(writer.pid),
        })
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
        let is_excess = bytes > 0 && bytes > self.limit(Quota::Memory);
        if is_excess {
            segments.iter().for_each(Segment::free);
        }
        is_excess
    }

    /// Whether the quota was full before the command that has just left.
    pub fn was_crowded(&self) -> bool {
        ids_in_use(&processes::descendants()) + 1 >= self.limit(Quota::Processes)
    }

    /// Who is to blame, if there is no room for a process.
    pub fn crowd(&self) -> Option<Breach> {
        let all = processes::descendants();
        (ids_in_use(&all) >= self.limit(Quota::Processes)).then(|| blame_for_crowding(&all))
    }

    pub fn look(&mut self) -> Option<Breach> {
        let began = Instant::now();
        let all = processes::descendants();
        let (used, breach) = self.weigh(&all);
        // So that watching takes a tenth of one CPU at most.
        self.pause = pause_for(self.limit(Quota::Memory).saturating_sub(used));
        self.due = Instant::now() + self.pause.max(began.elapsed() * 10).min(LONGEST_PAUSE * 4);
        let (count, limit) = (threads(&all), self.limit(Quota::Processes));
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
            .or(self.filler(&all))
            .or_else(|| has_passed.then(|| blame_for_crowding(&all)))
    }

    fn weigh(&self, all: &[Process]) -> (u64, Option<Breach>) {
        let segments = self.detached_segments();
        let limit = self
            .limit(Quota::Memory)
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
