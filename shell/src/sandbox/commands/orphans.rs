//! Ends the processes that a command leaves behind. A subreaper inherits every orphan below it,
//! so killing its children until none is left ends them all. The keeper is one; the shell is the
//! backstop, for a command that kills or stops its keeper.

use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{self, Pid, Signal, WaitOptions};

/// This process's children that are not orphans.
static KEEPERS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn keepers() -> MutexGuard<'static, Vec<Pid>> {
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn adopt() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    Ok(())
}

pub fn spawn_keeper(mut command: Command) -> io::Result<Child> {
    adopt()?;
    // Held across the spawn, or another thread's sweep could take the new keeper for an orphan.
    let mut keepers = keepers();
    command
        .spawn()
        .inspect(|keeper| keepers.push(Pid::from_child(keeper)))
}

/// `reported` says that the keeper has finished its cleaning.
pub fn reap_keeper(keeper: &mut Child, reported: bool) {
    if !reported {
        drop(keeper.kill());
    }
    drop(keeper.wait());
    let mut keepers = keepers();
    keepers.retain(|pid| *pid != Pid::from_child(keeper));
    if !reported {
        // A wrapper such as `server & exec nexus` leaves us children of its own. They share our
        // session, which no command does.
        end_children(|me, child| child.session != me.session && !keepers.contains(&child.pid));
    }
}

pub fn end_all_children() {
    // The common case is settled without reading /proc.
    if !matches!(
        process::wait(WaitOptions::NOHANG),
        Err(rustix::io::Errno::CHILD)
    ) {
        end_children(|_, _| true);
    }
}

fn end_children(is_orphan: impl Fn(&Process, &Process) -> bool) {
    let Some(me) = Process::read(process::getpid()) else {
        return;
    };
    loop {
        let orphans: Vec<_> = Process::all()
            .filter(|other| other.parent == Some(me.pid) && is_orphan(&me, other))
            .collect();
        let mut ended_any = false;
        for Process { pid, group, .. } in orphans {
            // A whole group dies at once, which a process that keeps forking cannot outrun. To
            // `kill`, group 1 means everyone.
            if let Some(group) = group.filter(|group| Some(*group) != me.group && !group.is_init())
            {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
            if process::kill_process(pid, Signal::KILL).is_ok() {
                ended_any |= process::waitpid(Some(pid), WaitOptions::empty()).is_ok();
            }
        }
        if !ended_any {
            return;
        }
    }
}

/// `None` stands for a process outside our PID namespace.
struct Process {
    pid: Pid,
    parent: Option<Pid>,
    group: Option<Pid>,
    session: Option<Pid>,
}

impl Process {
    fn all() -> impl Iterator<Item = Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(parse_pid(entry.file_name().to_str()?)?))
    }

    fn read(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in parentheses, may hold anything. The state and these three follow it.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut ids = fields.split_whitespace().skip(1).map(parse_pid);
        Some(Self {
            pid,
            parent: ids.next()?,
            group: ids.next()?,
            session: ids.next()?,
        })
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}
