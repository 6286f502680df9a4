//! The processes that `/proc` lists, and how to end some of them.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};

/// How the name of a file from `memfd_create` begins.
pub const MEMORY_FILE: &[u8] = b"/memfd:";
/// A process that forks as fast as it is hunted is left to the next watch, or to the run's end.
const MAX_ROUNDS: usize = 100;

/// An id is `None` if it names a process outside our PID namespace.
pub struct Process {
    pub pid: Pid,
    pub program: String,
    pub is_zombie: bool,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    pub threads: u64,
    pub resident_bytes: u64,
}

impl Process {
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(parse_pid(entry.file_name().to_str()?)?))
    }

    pub fn read(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name, in parentheses, may hold anything.
        let (program, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let [state, parent, group, session, ..] = fields[..] else {
            return None;
        };
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let threads = number(17)?;
        Some(Self {
            pid,
            program: program.to_owned(),
            // The first thread counts as a zombie while the others run on.
            is_zombie: state == "Z" && threads <= 1,
            parent: parse_pid(parent),
            group: parse_pid(group),
            session: parse_pid(session),
            threads,
            resident_bytes: number(21)? * rustix::param::page_size() as u64,
        })
    }
}

pub fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}

/// Everything below this process, with parents before their children.
pub fn descendants() -> Vec<Process> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in Process::all() {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children
        .remove(&Some(process::getpid()))
        .unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&Some(parent.pid)).unwrap_or_default());
        next += 1;
    }
    found
}

/// Ends a session, and whatever its members have started in other sessions and still parent.
pub fn end_session(leader: Pid) {
    let in_session = |process: &Process| process.session == Some(leader);
    // Stopped first, so that nothing forks or is orphaned while we look.
    let _ = process::kill_process_group(leader, Signal::STOP);
    end(in_session);
    let _ = process::kill_process_group(leader, Signal::KILL);
}

/// Ends a session, and waits for its members to go, so that the next command has their room. Nobody may
/// be waiting for the leader's status.
pub fn clear_session(leader: Pid) {
    end_session(leader);
    reap(|process| process.session == Some(leader));
}

/// Ends every process, as [`clear_session`] does.
pub fn clear_all() {
    end_all();
    reap(|_| true);
}

fn reap(is_ended: impl Fn(&Process) -> bool) {
    for _ in 0..MAX_ROUNDS {
        let members = descendants().into_iter().filter(&is_ended);
        let reap = |pid| process::waitpid(Some(pid), WaitOptions::NOHANG);
        let remaining = members.filter(|member| !matches!(reap(member.pid), Ok(Some(_))));
        if remaining.count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn end_all() {
    end(|_| true);
}

fn end(is_doomed: impl Fn(&Process) -> bool) {
    let mut killed = HashSet::new();
    for _ in 0..MAX_ROUNDS {
        let before = killed.len();
        for process in descendants() {
            let is_orphan = process.parent.is_some_and(|it| killed.contains(&it));
            if (is_doomed(&process) || is_orphan) && killed.insert(process.pid) {
                process.kill_with_group();
            }
        }
        if killed.len() == before {
            return;
        }
    }
}

/// One of a process's counts of bytes, with those of the children that it has reaped.
pub fn io_count(pid: Pid, name: &str) -> u64 {
    let counts = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
    let mut lines = counts.lines();
    let count = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok());
    count.unwrap_or_default()
}

pub fn bytes_dirtied_by_the_reaped() -> u64 {
    // SAFETY: the structure is plain numbers, and the call fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    usage.ru_oublock.unsigned_abs() * 512
}

impl Process {
    /// The files that it has open, of those whose names are wanted.
    pub fn open_files(&self, is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = Metadata> {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.pid));
        let paths = descriptors
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path());
        paths
            .filter(move |it| {
                it.read_link()
                    .is_ok_and(|name| is_wanted(name.as_os_str().as_encoded_bytes()))
            })
            .filter_map(|path| path.metadata().ok())
    }

    /// A whole group dies at once, which a process that keeps forking cannot outrun. Says whether
    /// the signal was delivered.
    pub fn kill_with_group(&self) -> bool {
        // To `kill`, group 1 means everyone.
        if let Some(group) = self
            .group
            .filter(|group| !group.is_init() && Some(*group) != own_group())
        {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
        process::kill_process(self.pid, Signal::KILL).is_ok()
    }
}

fn own_group() -> Option<Pid> {
    // SAFETY: the call takes nothing and cannot fail. It gives 0 for a group outside our namespace.
    Pid::from_raw(unsafe { libc::getpgrp() })
}
