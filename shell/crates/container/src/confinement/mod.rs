//! What the kernel is asked to enforce, in each tier. An init process confines itself once, and every
//! command inherits that.

mod caller;
mod calls;
mod cpus;
mod ids;
mod landlock;
mod mount_calls;
mod mount_plan;
mod mounts;
mod namespaces;
mod phases;
mod rights;
mod rules;
mod seccomp;
mod spawn;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::process::{Resource, Rlimit, setrlimit};

use self::calls::{INHERITED_DESCRIPTORS, lower_limit, open_plainly};
pub use self::cpus::CpuLease;
pub use self::ids::{map_ids, maps_many_ids};
pub use self::landlock::support;
pub use self::spawn::{exits_within, spawn_command, spawn_init};
use crate::confined::Confined;
use crate::protocol::{Confinement, MAX_FILE_BYTES, Plan, Purpose};

/// Confines this process by the plan. If any step fails, no command runs.
pub fn enter(plan: &Plan) -> anyhow::Result<Confined> {
    // The init process holds one for each mount, and for each pipe that it drains.
    let descriptors = *INHERITED_DESCRIPTORS;
    let (current, maximum) = (descriptors.maximum, descriptors.maximum);
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    if !matches!(plan.confinement, Confinement::None) {
        lower_limit(Resource::Core, 0)?;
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
