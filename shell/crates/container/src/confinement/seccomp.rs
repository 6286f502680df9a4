//! The system calls that a command may not simply make, because they reach past its tier.

use std::io;
use std::os::fd::OwnedFd;

use libc::c_long;

use super::bpf::Comparison::{Eq, MaskedEq, Ne};
use super::bpf::{self, Programs, Rule, always, fail};
use super::{i386, supervisor};

const REFUSED: &[c_long] = &[
    // io_uring makes calls, sockets included, that this filter never sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings belong to the user, and outlive the run.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // Ways to new privileges, and kernel surface that no build needs.
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_fanotify_init,
];

/// State that is shared by name or number, unless a namespace holds it.
const SHARED_BY_NAME: &[c_long] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// The first argument of each names a process or a thread.
const AIMED: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
];

/// Other ways to do what is checked. Told that they do not exist, libraries use the usual ones.
const SECOND_WAYS: &[c_long] = &[
    libc::SYS_pidfd_send_signal,
    SYS_FCHMODAT2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];
const SYS_FCHMODAT2: c_long = 452;

/// The ioctls that change a file through a descriptor that is only open for reading: its flags, its
/// extended flags, its generation (by two numbers), its verity and its encryption.
const CHANGING_IOCTLS: [u32; 6] = [
    0x4008_6602,
    0x401C_5820,
    0x4008_7602,
    0x4008_6604,
    0x4080_6685,
    0x800C_6613,
];
const F_SETOWN_EX: i32 = 15;

/// Which kinds of socket a command may make.
#[derive(Clone, Copy)]
pub struct Sockets {
    pub unix: bool,
    /// Whether IP is allowed, with the part of netlink that lists interfaces.
    pub internet: bool,
    /// Whether the init process makes those that a 32-bit program asks of `socketcall`.
    pub by_socketcall: bool,
}

impl Sockets {
    pub fn families(self) -> impl Iterator<Item = i32> {
        let families = [
            (libc::AF_UNIX, self.unix),
            (libc::AF_INET, self.internet),
            (libc::AF_INET6, self.internet),
            (libc::AF_NETLINK, self.internet),
        ];
        let allowed = families.into_iter().filter(|(_, is_allowed)| *is_allowed);
        allowed.map(|(family, _)| family)
    }
}

/// The uses of `socketcall` that make a socket.
pub fn socket_making_calls() -> Vec<Rule> {
    let rule = |call| (i386::SYS_SOCKETCALL, vec![(0, Eq, call)]);
    vec![rule(i386::SOCKET), rule(i386::SOCKETPAIR)]
}

pub fn for_namespaces(sockets: Sockets) -> io::Result<()> {
    let mut refused = refused_everywhere(sockets);
    // Lowering the init process's limits would cripple it.
    refused.push((libc::SYS_prlimit64, vec![(0, Eq, 1)]));
    if !sockets.by_socketcall {
        refused.extend(socket_making_calls());
    }
    bpf::install(&[(fail(libc::EPERM), refused)], Programs::AlsoI386)
}

/// Gives the descriptor on which a supervisor must answer. Under another program's listener,
/// the calls in question are refused.
pub fn for_landlock(sockets: Sockets) -> io::Result<Option<OwnedFd>> {
    let mut refused = refused_everywhere(sockets);
    refused.extend(always(SHARED_BY_NAME));
    refused.push((libc::SYS_prlimit64, vec![(0, Ne, 0)]));
    refused.extend(
        CHANGING_IOCTLS.map(|request| (libc::SYS_ioctl, vec![(1, Eq, request.cast_signed())])),
    );
    // This thread is confined like the commands, so Landlock would let them signal it.
    let init = [rustix::process::getpid(), rustix::thread::gettid()].map(|id| id.as_raw_pid());
    refused.extend(
        AIMED
            .iter()
            .flat_map(|call| init.map(|id| (*call, vec![(0, Eq, id)]))),
    );
    refused.push((libc::SYS_fcntl, vec![(1, Eq, F_SETOWN_EX)]));
    let supervised = [supervisor::guarded_calls(), supervisor::reading_opens()];
    let mut stages = vec![
        (fail(libc::EPERM), refused),
        (fail(libc::EPROTONOSUPPORT), rest_of_netlink()),
        (fail(libc::ENOSYS), always(SECOND_WAYS)),
        (libc::SECCOMP_RET_USER_NOTIF, supervised.concat()),
    ];
    let listener = bpf::install_with_listener(&stages, Programs::Native)?;
    if listener.is_none() {
        stages.pop();
        stages.push((fail(libc::EPERM), supervisor::guarded_calls()));
        bpf::install(&stages, Programs::Native)?;
    }
    Ok(listener)
}

/// Where root is the only user, a program that drops its groups or its capabilities would stop.
pub fn fake_dropping_of_rights() -> io::Result<()> {
    let faked = always(&[libc::SYS_setgroups, libc::SYS_capset]);
    bpf::install(&[(fail(0), faked)], Programs::AlsoI386)
}

fn refused_everywhere(sockets: Sockets) -> Vec<Rule> {
    let is_none_of_them = sockets.families().map(|family| (0, Ne, family));
    let mut rules = always(REFUSED);
    let new_user = (0, MaskedEq(libc::CLONE_NEWUSER), libc::CLONE_NEWUSER);
    rules.extend([
        (libc::SYS_socket, is_none_of_them.collect()),
        (libc::SYS_socketpair, vec![(0, Ne, libc::AF_UNIX)]),
        (libc::SYS_clone, vec![new_user]),
    ]);
    if !sockets.unix {
        // A connected pair stays private. A datagram one can send to any address.
        rules.extend(
            [libc::SOCK_DGRAM, libc::SOCK_RAW]
                .map(|kind| (libc::SYS_socketpair, vec![(1, MaskedEq(0xF), kind)])),
        );
    }
    rules
}

/// The netlink sockets that seem absent. `su` and `useradd` go on if auditing seems absent, and stop if
/// it is forbidden.
fn rest_of_netlink() -> Vec<Rule> {
    let conditions = vec![(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)];
    vec![(libc::SYS_socket, conditions)]
}
