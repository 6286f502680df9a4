//! What the kernel is asked to enforce, in each tier. A keeper confines itself once, and every
//! command inherits that.

mod caller;
mod cpus;
mod ids;
mod landlock;
mod mount_calls;
mod mounts;
mod namespaces;
mod phases;
mod seccomp;
mod spawn;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::LazyLock;

pub use cpus::CpuLease;
pub use ids::{map_ids, maps_many_ids};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use spawn::{exits_within, spawn_command, spawn_keeper};

pub use self::landlock::support;
use super::keeper::deputy::{Deputy, Phases};
use super::keeper::protocol::{Confinement, MAX_FILE_BYTES, Plan, Purpose, Ready};

/// The limit that commands get.
static INHERITED_DESCRIPTORS: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

#[derive(Default)]
pub struct Entered {
    /// It starts the commands, unless the keeper's main thread has only their rights.
    pub deputy: Option<Deputy>,
    pub phases: Option<Phases>,
    pub ready: Ready,
    /// The descriptors that go with `ready`.
    pub gifts: Vec<OwnedFd>,
    /// A folder on the file system that the disk quota bounds.
    pub disk: Option<OwnedFd>,
}

/// If any step fails, no command runs.
pub fn enter(plan: &Plan) -> anyhow::Result<Entered> {
    // The keeper holds one for each mount, and for each pipe that it drains.
    let descriptors = *INHERITED_DESCRIPTORS;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: descriptors.maximum,
            ..descriptors
        },
    )?;
    if !matches!(plan.confinement, Confinement::None) {
        lower_limit(Resource::Core, 0)?;
        lower_limit(Resource::Fsize, MAX_FILE_BYTES)?;
        // When the machine runs out of memory, the kernel should pick a command and not the shell.
        drop(std::fs::write("/proc/self/oom_score_adj", "500"));
    }
    match &plan.confinement {
        Confinement::Namespaces(layout) => namespaces::enter(layout, plan),
        Confinement::Landlock(access) => landlock::enter(access),
        Confinement::None => Ok(Entered::default()),
    }
}

fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(limit.min(getrlimit(resource).current.unwrap_or(limit)));
    Ok(setrlimit(
        resource,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )?)
}

/// Opens a path as a command would, for the file tools.
pub fn open(path: &Path, purpose: Purpose) -> io::Result<OwnedFd> {
    let flags = match purpose {
        Purpose::Read => OFlags::RDONLY,
        Purpose::List => OFlags::RDONLY | OFlags::DIRECTORY,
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

/// Follows no link such as `/proc/self/exe`, which leads to what only the keeper may touch.
fn open_plainly(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) {
        0o666
    } else {
        0
    });
    Ok(rustix::fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        mode,
        ResolveFlags::NO_MAGICLINKS,
    )?)
}

/// Grants were resolved at start-up, so a link in one now was planted by an earlier run.
fn open_grant(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

/// The path by which this process can name one of its descriptors.
fn path_of(descriptor: &impl std::os::fd::AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// The result of a raw system call.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
