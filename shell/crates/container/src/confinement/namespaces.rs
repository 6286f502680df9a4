//! The `namespaces` tier. The init process is the first process of a machine of its own, so the kernel
//! ends every other when it exits.

use std::io;

use anyhow::{Context, Result};
use rustix::process::{self, Resource, Signal};
use tracing::debug;

use super::calls::{kernel_version, lower_limit, tune};
use super::emulation::{Allowance, Emulator};
use super::phases::PhaseThreads;
use super::rights::restrict_thread;
use super::seccomp::Sockets;
use super::{mounts, network};
use crate::confined::Confined;
use crate::disk::SharedDisk;
use crate::protocol::{Layout, Plan, Powers, Source};

/// The init process's threads count as processes: one for the agent, and one for the checks.
const PHASE_THREADS: u64 = 2;
/// The process id below which the kernel gives out none, once it is past it.
const RESERVED_PIDS: u64 = 300;
/// The first kernel with a `pid_max` for each namespace. Before it, that is one setting for the whole
/// machine.
const FIRST_KERNEL_WITH_OWN_PID_MAX: [u32; 2] = [6, 14];

pub fn enter(layout: &Layout, plan: &Plan) -> Result<Confined> {
    rustix::system::sethostname(layout.host_name.as_bytes())
        .context("the user namespace has no capabilities")?;
    let groups = match layout.user.powers {
        Powers::Container(range) => (0, range.count.min(i32::MAX.cast_unsigned())),
        Powers::LoneRoot | Powers::None => (layout.user.gid, layout.user.gid),
    };
    let network = layout.network.map(|it| network::set_up(it, groups));
    let mut descriptors = network.transpose()?.unwrap_or_default();

    // The emulator writes a caller's memory through `/proc`.
    let writes_proc = layout.image.is_some() || layout.has_phases || layout.shown_memory.is_some();
    let has_volumes = layout
        .mounts
        .iter()
        .any(|it| matches!(&it.source, Source::Volume(it) if !it.is_read_only));
    let walks = layout.writes.folder.is_some() || has_volumes;
    let emulates = writes_proc || walks || layout.beneath_workspace.is_some();
    let of_phases = if layout.has_phases { PHASE_THREADS } else { 0 };
    let own_threads = u64::from(emulates) + u64::from(walks) + of_phases;
    cap_processes(
        plan.quotas.processes.saturating_add(own_threads),
        layout.user.uid == 0 || layout.user.powers != Powers::None,
    )?;
    let built = mounts::build(layout, plan, writes_proc)?;
    descriptors.extend(built.descriptors);
    let in_memory = layout
        .writes
        .folder
        .is_none()
        .then_some(built.shared_memory);
    let disk = SharedDisk::new(
        in_memory,
        built.on_host,
        plan.quotas.disk,
        layout.writes.bytes_of_others,
    )?;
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
        disk: Some(disk.clone()),
        log: built.log,
        ..Confined::default()
    };
    if emulates {
        let started = Emulator {
            powers: layout.user.powers,
            memory: layout.shown_memory,
            sockets,
            overlays: built.overlays,
            allowance: walks.then(|| Allowance {
                disk,
                write_grants: layout.write_grants(),
            }),
        }
        .start();
        let (answers, fakes) = started.context("cannot install the seccomp filter")?;
        (sockets.by_socketcall, confined.fakes) = (answers && writes_proc, fakes);
    }
    if layout.has_phases {
        let mut threads = PhaseThreads::new(sockets, layout);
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
