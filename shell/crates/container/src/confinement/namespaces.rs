//! The `namespaces` tier. The init process is the first process of a machine of its own, so the kernel
//! ends every other when it exits.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, Resource, Signal};
use tracing::debug;

use super::calls::{checked, lower_limit};
use super::phases::PhaseThreads;
use super::rights::restrict_thread;
use super::seccomp::Sockets;
use super::{landlock, mounts};
use crate::confined::Confined;
use crate::protocol::{Descriptor, HOST_NAME, Layout, Network, PROXY_PORT, Plan, Powers};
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
    let has_host_network = layout.network == Network::Host;
    if !has_host_network {
        raise_loopback().context("cannot raise loopback")?;
        tune("net/ipv4/ip_unprivileged_port_start", 0);
    }

    cap_processes(
        plan.quotas
            .limit(Quota::Processes)
            .saturating_add(if layout.has_phases { PHASE_THREADS } else { 0 }),
        layout.user.uid == 0 || layout.user.powers != Powers::None,
    )?;
    let built = mounts::build(layout, plan)?;
    let workspace = built
        .empty_workspace
        .map(|folder| (Descriptor::EmptyWorkspace, folder));
    let mut descriptors = Vec::from_iter(workspace);
    if layout.network == Network::Proxied {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
        descriptors.push((Descriptor::ProxyListener, listener.into()));
    }
    // A Unix socket may lead to a daemon, such as Docker's, that would act for the command.
    let has_unix_sockets =
        !built.exposes_sockets && (!has_host_network || landlock::scope_abstract_sockets());
    let sockets = Sockets {
        unix: has_unix_sockets,
        internet: true,
        all_of_netlink: !has_host_network,
    };
    let mut confined = Confined {
        has_unix_sockets,
        descriptors,
        disk: Some(built.disk),
        ..Confined::default()
    };
    if layout.has_phases {
        let mut threads =
            PhaseThreads::new(sockets, has_host_network, plan.quotas.limit(Quota::Disk));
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

/// Changes a setting that belongs to one of our namespaces. Commands run without it too.
fn tune(name: &str, value: u64) -> bool {
    fs::write(format!("/proc/sys/{name}"), value.to_string()).is_ok()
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

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as _,
        },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as _));
    // SAFETY: this request reads one `ifreq`, and of its union only the flags.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
