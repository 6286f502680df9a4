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
    command.spawn().inspect(|keeper| keepers.push(Pid::from_child(keeper)))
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
        end_all_children(&keepers);
    }
}

pub fn end_all_children(spared: &[Pid]) {
    loop {
        // The common case, settled without reading /proc.
        if spared.is_empty() && matches!(process::wait(WaitOptions::NOHANG), Err(rustix::io::Errno::CHILD)) {
            return;
        }
        let (ours, mut ended_any) = (process::getpgrp(), false);
        let orphans: Vec<_> = children().filter(|(pid, _)| !spared.contains(pid)).collect();
        for (pid, group) in &orphans {
            // A whole group dies at once, which a process that keeps forking cannot outrun.
            if *group != ours {
                let _ = process::kill_process_group(*group, Signal::KILL);
            }
            if process::kill_process(*pid, Signal::KILL).is_ok() {
                ended_any |= process::waitpid(Some(*pid), WaitOptions::empty()).is_ok();
            }
        }
        if !ended_any {
            return;
        }
    }
}

/// Each child of this process, with its process group.
fn children() -> impl Iterator<Item = (Pid, Pid)> {
    let me = process::getpid();
    let parse = |text: &str| Pid::from_raw(text.parse().ok().filter(|pid| *pid > 1)?);
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = parse(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name, in parentheses, may hold anything. The state, parent and group follow it.
        let mut fields =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().skip(1);
        let parent = Pid::from_raw(fields.next()?.parse().ok()?)?;
        (parent == me).then_some((pid, parse(fields.next()?).unwrap_or(pid)))
    })
}
