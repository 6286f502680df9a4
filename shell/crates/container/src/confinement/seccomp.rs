//! The system calls that a command may not simply make, because they reach past its tier.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::Result;
use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

use super::calls::checked;
use super::rules::{Rule, always};
use super::supervisor;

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
/// The last call that the filter knows. `setxattrat` and its kin come next, and then whatever kernels add.
const LAST_KNOWN_CALL: u32 = 462;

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

const CHANGES_OF_USER: &[c_long] = &[
    libc::SYS_fchown,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
    libc::SYS_capset,
];

/// Which kinds of socket a command may make.
#[derive(Clone, Copy)]
pub struct Sockets {
    pub unix: bool,
    /// Whether IP is allowed, with the part of netlink that lists interfaces.
    pub internet: bool,
    pub all_of_netlink: bool,
}

pub fn architecture() -> Result<TargetArch, String> {
    std::env::consts::ARCH
        .try_into()
        .map_err(|_| format!("there is no seccomp filter for {}", std::env::consts::ARCH))
}

pub fn for_namespaces(sockets: Sockets) -> Result<()> {
    let mut refused = refused_everywhere(sockets);
    // Lowering the init process's limits would cripple it.
    refused.push((libc::SYS_prlimit64, vec![(0, Eq, 1)]));
    let netlink = (fail(libc::EPROTONOSUPPORT), rest_of_netlink(sockets));
    install(&[(fail(libc::EPERM), refused), netlink], 0)?;
    Ok(())
}

/// Gives the descriptor on which a supervisor must answer. Under another program's listener,
/// the calls in question are refused.
pub fn for_landlock(sockets: Sockets) -> Result<Option<OwnedFd>> {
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
        (fail(libc::EPROTONOSUPPORT), rest_of_netlink(sockets)),
        (fail(libc::ENOSYS), always(SECOND_WAYS)),
        (libc::SECCOMP_RET_USER_NOTIF, supervised.concat()),
    ];
    let listener = install_with_listener(&stages)?;
    if listener.is_none() {
        stages.pop();
        stages.push((fail(libc::EPERM), supervisor::guarded_calls()));
        install(&stages, 0)?;
    }
    Ok(listener)
}

/// Where root is the only user, package managers and `tar` would stop at the first other one.
/// A check that acts as a person's account would test nothing, so that is told to a listener.
pub fn fake_other_users(is_checking: bool) -> Result<Option<OwnedFd>> {
    const FIRST_PERSON: i32 = 1000;
    let faked = (fail(0), always(CHANGES_OF_USER));
    if is_checking {
        let effective_ids = [
            (libc::SYS_setuid, 0),
            (libc::SYS_setreuid, 1),
            (libc::SYS_setresuid, 1),
        ];
        let is_a_person = |id| vec![(id, SeccompCmpOp::Ge, FIRST_PERSON), (id, Ne, -1)];
        let noticed = effective_ids.map(|(call, id)| (call, is_a_person(id)));
        let stages = [
            (libc::SECCOMP_RET_USER_NOTIF, noticed.into()),
            faked.clone(),
        ];
        if let Some(listener) = install_with_listener(&stages)? {
            return Ok(Some(listener));
        }
    }
    install(&[faked], 0).map(|_| None)
}

/// Installs nothing if the process has a listener already, since it can have only one.
fn install_with_listener(stages: &[(u32, Vec<Rule>)]) -> Result<Option<OwnedFd>> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    match install(stages, flags) {
        // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
        Err(error)
            if error.downcast_ref().and_then(io::Error::raw_os_error) == Some(libc::EBUSY) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn refused_everywhere(sockets: Sockets) -> Vec<Rule> {
    let families = [
        (libc::AF_UNIX, sockets.unix),
        (libc::AF_INET, sockets.internet),
        (libc::AF_INET6, sockets.internet),
        (libc::AF_NETLINK, sockets.internet),
    ];
    let is_none_of_them = families
        .iter()
        .filter(|(_, allowed)| *allowed)
        .map(|(family, _)| (0, Ne, *family));
    let mut rules = always(REFUSED);
    let new_user = (0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER);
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
fn rest_of_netlink(sockets: Sockets) -> Vec<Rule> {
    let rule = (
        libc::SYS_socket,
        vec![(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)],
    );
    if sockets.all_of_netlink {
        Vec::new()
    } else {
        vec![rule]
    }
}

fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno.cast_unsigned()
}

/// The first stage with a rule that matches gives its verdict. Any other call is allowed.
fn install(stages: &[(u32, Vec<Rule>)], flags: libc::c_ulong) -> Result<i64> {
    let mut program = unfilterable_calls().to_vec();
    for (verdict, rules) in stages.iter().filter(|(_, rules)| !rules.is_empty()) {
        program.extend(compile(*verdict, rules)?);
    }
    program.push(instruction(RETURN, 0, 0, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog {
        len: program.len().try_into()?,
        filter: program.as_mut_ptr().cast(),
    };
    // SAFETY: both crates' `sock_filter` is the kernel's structure, and the call only reads the list.
    Ok(checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &filter,
        )
    })?)
}

/// A program that goes on past its end where no rule matches.
fn compile(verdict: u32, rules: &[Rule]) -> Result<BpfProgram> {
    let mut by_call = BTreeMap::<_, Vec<_>>::new();
    for (call, conditions) in rules {
        let conditions = conditions.iter().map(|(argument, operator, value)| {
            let value = value.cast_unsigned().into();
            SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, operator.clone(), value)
        });
        let (conditions, alternatives) = (
            conditions.collect::<Result<Vec<_>, _>>()?,
            by_call.entry(*call).or_default(),
        );
        if !conditions.is_empty() {
            alternatives.push(SeccompRule::new(conditions)?);
        }
    }
    // seccompiler has one verdict for a filter, and no notification, so `Log` stands in.
    let architecture = architecture().map_err(anyhow::Error::msg)?;
    let (otherwise, matched) = (SeccompAction::Allow, SeccompAction::Log);
    let filter = SeccompFilter::new(by_call, otherwise, matched, architecture)?;
    let mut program = BpfProgram::try_from(filter)?;
    for (steps_to_end, step) in (0..).zip(program.iter_mut().rev()) {
        match (u32::from(step.code), step.k) {
            (RETURN, libc::SECCOMP_RET_LOG) => step.k = verdict,
            (RETURN, libc::SECCOMP_RET_ALLOW) => {
                *step = instruction(libc::BPF_JMP | libc::BPF_JA, 0, 0, steps_to_end)
            }
            _ => {}
        }
    }
    Ok(program)
}

const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

fn instruction(code: u32, jt: u8, jf: u8, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}

/// Calls newer than this filter, and x32's, which pass the architecture check under high numbers.
/// `clone3` hides its flags from a filter; told that it does not exist, libc falls back to `clone`.
fn unfilterable_calls() -> [sock_filter; 4] {
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        instruction(
            libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K,
            1,
            0,
            LAST_KNOWN_CALL,
        ),
        instruction(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            0,
            1,
            libc::SYS_clone3 as u32,
        ),
        instruction(RETURN, 0, 0, fail(libc::ENOSYS)),
    ]
}
