//! The system calls that a command is refused, because they reach past what Landlock confines.

use std::collections::BTreeMap;
use std::io;

use libc::c_long;
use seccompiler::SeccompCmpOp::{self, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

const REFUSED: &[c_long] = &[
    // io_uring makes calls, sockets included, that this filter never sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Other processes.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_perf_event_open,
    // State that is shared by name or number, and outlives the run.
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
];

pub fn architecture() -> Result<TargetArch, String> {
    std::env::consts::ARCH
        .try_into()
        .map_err(|_| format!("there is no seccomp filter for {}", std::env::consts::ARCH))
}

pub fn filter(network: bool) -> io::Result<BpfProgram> {
    let filter =
        compile(architecture().map_err(io::Error::other)?, network).map_err(io::Error::other)?;
    Ok(unfilterable_calls().into_iter().chain(filter).collect())
}

fn compile(
    architecture: TargetArch,
    network: bool,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let when = |conditions: &[(u8, SeccompCmpOp, i32)]| {
        let conditions = conditions.iter().map(|(argument, operator, value)| {
            SeccompCondition::new(
                *argument,
                SeccompCmpArgLen::Dword,
                operator.clone(),
                *value as u64,
            )
        });
        SeccompRule::new(conditions.collect::<Result<_, _>>()?)
    };
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    // Never a Unix socket: it reaches daemons, such as Docker's, that would act for the command.
    let sockets = if network {
        vec![when(&[(0, Ne, libc::AF_INET), (0, Ne, libc::AF_INET6)])?]
    } else {
        Vec::new()
    };
    rules.insert(libc::SYS_socket, sockets);
    // A connected pair stays private. A datagram one can send to any address.
    let pairs = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(&[(1, MaskedEq(0xF), kind)]));
    rules.insert(
        libc::SYS_socketpair,
        pairs
            .into_iter()
            .chain([when(&[(0, Ne, libc::AF_UNIX)])])
            .collect::<Result<_, _>>()?,
    );
    // Lowering the keeper's limits would cripple it.
    rules.insert(libc::SYS_prlimit64, vec![when(&[(0, Ne, 0)])?]);
    rules.insert(
        libc::SYS_clone,
        vec![when(&[(
            0,
            MaskedEq(libc::CLONE_NEWUSER as u64),
            libc::CLONE_NEWUSER,
        )])?],
    );
    SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        architecture,
    )?
    .try_into()
}

/// x32 calls pass the architecture check under other numbers, all with one high bit set. `clone3`
/// hides its flags from a filter; told that it does not exist, libc falls back to `clone`.
fn unfilterable_calls() -> [sock_filter; 4] {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jt, jf, k| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, 0, X32_BIT),
        instruction(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            0,
            1,
            libc::SYS_clone3 as u32,
        ),
        instruction(
            libc::BPF_RET | libc::BPF_K,
            0,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
    ]
}
