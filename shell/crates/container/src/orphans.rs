//! Ends the processes that a run leaves behind, where no PID namespace does. A subreaper inherits
//! every orphan below it, so killing its children until none is left ends them all. The init process is
//! one; the shell is the backstop, for a command that kills or stops its init process.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use rustix::process::{self, Pid, WaitOptions};

use crate::processes::Process;

/// This process's children that are not orphans.
static INITS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// A lock that is shared while an init process starts, or a sweep could take it for an orphan before it
/// is listed.
static SWEEPING: RwLock<()> = RwLock::new(());

fn inits() -> MutexGuard<'static, Vec<Pid>> {
    INITS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn adopt() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    Ok(())
}

pub fn register_init(spawn: impl FnOnce() -> io::Result<Pid>) -> io::Result<Pid> {
    let _no_sweep = SWEEPING.read();
    spawn().inspect(|init| inits().push(*init))
}

/// Blocks until the init process has exited, and says whether it had finished its cleaning.
pub fn reap_init(init: Pid) -> bool {
    let ended = rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
    inits().retain(|other| *other != init);
    matches!(ended, Ok(Some((_, status))) if status.exited())
}

/// Ends what a dead init process has left to the shell.
pub fn sweep() {
    let _sweeping = SWEEPING.write();
    // A wrapper such as `server & exec nexus` leaves us children of its own. They share our
    // session, which no command does.
    end_children(|me, child| child.session != me.session && !inits().contains(&child.pid));
}

pub fn end_all_children() {
    // The common case is settled without reading /proc.
    let waited = process::wait(WaitOptions::NOHANG);
    if !matches!(waited, Err(rustix::io::Errno::CHILD)) {
        end_children(|_, _| true);
    }
}

fn end_children(is_orphan: impl Fn(&Process, &Process) -> bool) {
    let Some(me) = Process::read(process::getpid()) else {
        return;
    };
    loop {
        let orphans =
            Process::all().filter(|other| other.parent == Some(me.pid) && is_orphan(&me, other));
        let killed: Vec<_> = orphans.filter(Process::kill_with_group).collect();
        let reaped = killed
            .iter()
            .filter(|orphan| process::waitpid(Some(orphan.pid), WaitOptions::empty()).is_ok());
        if reaped.count() == 0 {
            return;
        }
    }
}
