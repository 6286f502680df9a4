//! The `namespaces` tier. The keeper is the first process of a machine of its own, so the kernel
//! ends every other when it exits.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, DumpableBehavior, Resource, Signal};

use super::seccomp::{self, Sockets};
use super::{Entered, checked, ids, landlock, lower_limit, mounts, spawn};
use crate::sandbox::Quota;
use crate::sandbox::keeper::protocol::{
    HOST_NAME, Layout, Network, PROXY_PORT, Plan, Powers, Ready,
};

/// Once past this, the kernel never gives out a lower process id.
const RESERVED_PIDS: u64 = 300;
/// Before it, `pid_max` is one setting for the whole machine.
const FIRST_KERNEL_WITH_OWN_PID_MAX: [u32; 2] = [6, 14];

pub fn enter(layout: &Layout, plan: &Plan) -> Result<Entered> {
    rustix::system::sethostname(HOST_NAME.as_bytes())
        .context("the user namespace has no capabilities")?;
    let has_host_network = layout.network == Network::Host;
    if !has_host_network {
        raise_loopback().context("cannot raise loopback")?;
        tune("net/ipv4/ip_unprivileged_port_start", 0);
    }

    cap_processes(
        plan.quotas.limit(Quota::Processes),
        layout.user.uid == 0 || layout.user.powers != Powers::None,
    )?;
    let built = mounts::build(layout, plan)?;
    let mut gifts = vec![built.workspace];
    if layout.network == Network::Proxied {
        gifts.push(TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?.into());
    }
    // A Unix socket may lead to a daemon, such as Docker's, that would act for the command.
    let has_unix_sockets =
        !built.exposes_sockets && (!has_host_network || landlock::scope_abstract_sockets());
    let sockets = Sockets {
        unix: has_unix_sockets,
        internet: true,
        all_of_netlink: !has_host_network,
    };
    seccomp::for_namespaces(sockets).context("cannot install the seccomp filter")?;
    ids::become_user(&layout.user).context("cannot drop capabilities")?;
    if layout.user.powers == Powers::LoneRoot {
        seccomp::fake_other_users()?;
    }
    // After the change of user, which resets both.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(Entered {
        launcher: Box::new(spawn::spawn_command),
        ready: Ready {
            has_unix_sockets,
            shows_workspace: built.shows_workspace,
        },
        gifts,
        disk: Some(built.disk),
    })
}

/// Changes a setting that belongs to one of our namespaces. Commands run without it too.
fn tune(name: &str, value: u64) -> bool {
    fs::write(format!("/proc/sys/{name}"), value.to_string()).is_ok()
}

fn cap_processes(limit: u64, may_be_real_root: bool) -> io::Result<()> {
    // The keeper counts too.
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
