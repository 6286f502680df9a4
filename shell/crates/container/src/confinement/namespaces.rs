//! The `namespaces` tier. The init process is the first process of a machine of its own, so the kernel
//! ends every other when it exits.

use std::io;

use anyhow::{Context, Result};
use rustix::process::{self, Resource, Signal};
use tracing::debug;

use super::calls::{lower_limit, tune};
use super::emulation::Emulator;
use super::phases::PhaseThreads;
use super::rights::restrict_thread;
use super::seccomp::Sockets;
use super::{mounts, network};
use crate::confined::Confined;
use crate::protocol::{Descriptor, HOST_NAME, Layout, Plan, Powers};
use crate::quotas::Quota;

/// The init process's threads count as processes: one for the agent, and one for the checks.
const PHASE_THREADS: u64 = 2;
/// The process id below which the kernel gives out none, once it is past it.
const RESERVED_PIDS: u64 = 300;
/// The first kernel with a `pid_max` for each namespace. Before it, that is one setting for the whole
/// machine.
const FIRST_KERNEL_WITH_OWN_PID_MAX: [u32; 2] = [6, 14];

pub fn enter(layout: &Layout, plan: &Plan) -> Result<Confined> {
    rustix::system::sethostname(HOST_NAME.as_bytes())
        .context("the user namespace has no capabilities")?;
    let groups = match layout.user.powers {
        Powers::Container(range) => (0, range.count.min(i32::MAX.cast_unsigned())),
        Powers::LoneRoot | Powers::None => (layout.user.gid, layout.user.gid),
    };
    let mut descriptors = network::set_up(layout.network, groups)?;

    let emulates = layout.image.is_some() || layout.has_phases || plan.quotas.memory.is_some();
    let own_threads = u64::from(emulates) + if layout.has_phases { PHASE_THREADS } else { 0 };
    cap_processes(
        plan.quotas
            .limit(Quota::Processes)
            .saturating_add(own_threads),
        layout.user.uid == 0 || layout.user.powers != Powers::None,
    )?;
    // The emulator writes a caller's memory through `/proc`.
    let built = mounts::build(layout, plan, emulates)?;
    descriptors.extend(
        built
            .empty_workspace
            .map(|folder| (Descriptor::EmptyWorkspace, folder)),
    );
    // A Unix socket may lead to a daemon, such as Docker's, that would act for the command.
    let has_unix_sockets = !built.exposes_sockets;
    let mut sockets = Sockets {
        unix: has_unix_sockets,
        internet: true,
        by_socketcall: false,
    };
    let mut confined = Confined {
        has_unix_sockets,
        descriptors,
        disk: Some(built.disk),
        log: built.log,
        ..Confined::default()
    };
    if emulates {
        let (powers, memory) = (layout.user.powers, plan.quotas.memory);
        let started = Emulator {
            powers,
            memory,
            sockets,
        }
        .start();
        let (answers, fakes) = started.context("cannot install the seccomp filter")?;
        (sockets.by_socketcall, confined.fakes) = (answers, fakes);
    }
    if layout.has_phases {
        let mut threads = PhaseThreads::new(sockets, plan.quotas.limit(Quota::Disk));
        confined.thread = Some(threads.for_agent(&layout.user)?);
        confined.phases = Some(Box::new(move |phase| threads.begin(phase)));
    } else {
        restrict_thread(&layout.user, sockets, false)?;
    }
    debug!(
        uid = layout.user.uid,
        has_unix_sockets, "entered the namespaces"
    );
    // After the change of user, which resets it.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(confined)
}

fn cap_processes(limit: u64, may_be_real_root: bool) -> io::Result<()> {
    // The init process counts too.
    lower_limit(Resource::Nproc, limit.saturating_add(1))?;
    // That limit spares the real root, but nobody can have more processes than there are ids.
    if may_be_real_root && kernel_version() >= FIRST_KERNEL_WITH_OWN_PID_MAX.to_vec() {
        let _ = tune("kernel/ns_last_pid", RESERVED_PIDS)
            && tune("kernel/pid_max", RESERVED_PIDS.saturating_add(limit));
    }
    Ok(())
}

fn kernel_version() -> Vec<u32> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release
        .split(['.', '-'])
        .take(2)
        .map_while(|number| number.parse().ok())
        .collect()
}
