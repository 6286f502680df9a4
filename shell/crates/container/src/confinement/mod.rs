//! What the kernel is asked to enforce, in each tier. An init process confines itself once, and every
//! command inherits that.

mod bpf;
mod caller;
mod calls;
mod cpus;
mod emulation;
mod i386;
mod id_range;
mod ids;
mod landlock;
mod mount_calls;
mod mount_plan;
mod mounts;
mod namespaces;
mod network;
mod phases;
mod proc;
mod rights;
mod seccomp;
mod spawn;
mod supervisor;
mod vfork;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Resource, Rlimit, getrlimit, setrlimit};

pub use self::calls::inherited_descriptors;
use self::calls::{lower_limit, open_grant, open_plainly};
pub use self::cpus::CpuLease;
pub use self::id_range::{as_owner_of_range, id_range};
pub use self::landlock::support;
pub use self::spawn::{exits_within, spawn_command};
use crate::confined::Confined;
use crate::protocol::{Confinement, MAX_FILE_BYTES, Plan, Powers, Purpose, User};

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWCGROUP;

/// Starts an init process. With a `user`, it is the first process of new namespaces that have that
/// user's ids. With a `log`, it writes its diagnostics there.
pub fn spawn_init(
    socket: BorrowedFd,
    user: Option<&User>,
    log: Option<BorrowedFd>,
) -> io::Result<Pid> {
    let Some(user) = user else {
        return spawn::start_init(socket, 0, log);
    };
    let start = |flags| {
        let init = spawn::start_init(socket, NAMESPACES | flags, log)?;
        io::Result::Ok((init, ids::map_ids(init, user)))
    };
    let (init, mapped) = match user.powers {
        Powers::Container(_) if id_range::is_delegated() => {
            as_owner_of_range(|| start(libc::CLONE_PARENT))??
        }
        _ => start(0)?,
    };
    mapped.map(|()| init).inspect_err(|_| {
        let _ = process::kill_process(init, process::Signal::KILL);
        let _ = process::waitpid(Some(init), process::WaitOptions::empty());
    })
}

/// Confines this process by the plan. If any step fails, no command runs.
pub fn enter(plan: &Plan) -> anyhow::Result<Confined> {
    // The init process holds one for each mount, and for each pipe that it drains.
    let descriptors = inherited_descriptors();
    let (current, maximum) = (descriptors.maximum, descriptors.maximum);
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    if !matches!(plan.confinement, Confinement::None) {
        // In an image, a command may raise the limit on core files, as under Docker.
        let has_image =
            matches!(&plan.confinement, Confinement::Namespaces(it) if it.image.is_some());
        let maximum = if has_image {
            getrlimit(Resource::Core).maximum
        } else {
            Some(0)
        };
        let current = Some(0);
        setrlimit(Resource::Core, Rlimit { current, maximum })?;
        lower_limit(Resource::Fsize, MAX_FILE_BYTES)?;
        // When the machine runs out of memory, the kernel should pick a command and not the shell.
        drop(std::fs::write("/proc/self/oom_score_adj", "500"));
    }
    match &plan.confinement {
        Confinement::Namespaces(layout) => namespaces::enter(layout, plan),
        Confinement::Landlock(access) => landlock::enter(access),
        Confinement::None => Ok(Confined::default()),
    }
}

/// Opens a path as a command would, for the file tools.
pub fn open(path: &Path, purpose: Purpose) -> io::Result<OwnedFd> {
    let flags = match purpose {
        Purpose::Read => OFlags::RDONLY,
        Purpose::List => OFlags::RDONLY | OFlags::DIRECTORY,
        Purpose::Download => {
            let folder = open_grant(path)?;
            return Ok(rustix::fs::openat(
                folder,
                ".",
                OFlags::CLOEXEC,
                Mode::empty(),
            )?);
        }
        Purpose::Upload => {
            std::fs::create_dir_all(path)?;
            OFlags::RDONLY | OFlags::DIRECTORY
        }
        Purpose::Write => {
            path.parent().map(std::fs::create_dir_all).transpose()?;
            OFlags::WRONLY | OFlags::CREATE
        }
    };
    open_plainly(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY)
}
