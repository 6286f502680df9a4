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
mod links;
mod mount_calls;
mod mount_plan;
mod mounts;
mod namespaces;
mod network;
mod opens;
mod overlays;
mod phases;
mod pins;
mod proc;
mod renames;
mod rights;
mod seccomp;
mod spawn;
mod supervisor;
mod vfork;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::ThreadNameSpaceType;

pub use self::calls::{inherited_descriptors, is_mount_point};
use self::calls::{lower_limit, open_grant, open_plainly};
pub use self::cpus::CpuLease;
pub use self::id_range::{as_owner_of_range, id_range};
pub use self::landlock::support;
pub use self::links::{LinkEnd, link};
pub use self::opens::Opens;
pub use self::overlays::white_out;
pub use self::spawn::{end_with_caller, exits_within, spawn_command};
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
/// user's ids; its network is that of the init process `beside`, if one is given. With a `log`, it
/// writes its diagnostics there.
pub fn spawn_init(
    socket: BorrowedFd,
    user: Option<&User>,
    beside: Option<Pid>,
    log: Option<BorrowedFd>,
) -> io::Result<Pid> {
    let Some(user) = user else {
        return spawn::start_init(socket, 0, log);
    };
    let start = |flags, user: &User| {
        let init = spawn::start_init(socket, flags, log)?;
        io::Result::Ok((init, ids::map_ids(init, user)))
    };
    let (init, mapped) = match (user.powers, beside) {
        // Only from inside its user namespace can a network be entered, so ours lies in that.
        (_, Some(other)) => vfork::stand_in(|| {
            let other = process::pidfd_open(other, process::PidfdFlags::empty())?;
            let kinds = ThreadNameSpaceType::USER | ThreadNameSpaceType::NETWORK;
            rustix::thread::move_into_thread_name_spaces(other.as_fd(), kinds)?;
            let mut nested = user.clone();
            if let Powers::Container(range) = &mut nested.powers {
                (range.first_uid, range.first_gid) = (1, 1);
            }
            start(
                NAMESPACES & !libc::CLONE_NEWNET | libc::CLONE_PARENT,
                &nested,
            )
        })??,
        (Powers::Container(_), None) if id_range::is_delegated() => {
            as_owner_of_range(|| start(NAMESPACES | libc::CLONE_PARENT, user))??
        }
        (_, None) => start(NAMESPACES, user)?,
    };
    mapped.map(|()| init).inspect_err(|_| {
        let _ = process::kill_process(init, process::Signal::KILL);
        let _ = process::waitpid(Some(init), process::WaitOptions::empty());
    })
}

/// Does `work` with root's rights over the files of this init process's container, whose ids it sees
/// as they are there.
pub fn as_root_beside<T>(init: Pid, work: impl FnOnce() -> T) -> io::Result<T> {
    vfork::stand_in(|| {
        let init = process::pidfd_open(init, process::PidfdFlags::empty())?;
        rustix::thread::move_into_thread_name_spaces(init.as_fd(), ThreadNameSpaceType::USER)?;
        Ok(work())
    })?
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
        // The disk quota counts a file's blocks, and so lets a sparse one be of any size.
        let is_all_bounded = matches!(&plan.confinement, Confinement::Namespaces(it) if it.write_grants().is_empty());
        if !is_all_bounded {
            lower_limit(Resource::Fsize, MAX_FILE_BYTES.max(plan.quotas.disk))?;
        }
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
