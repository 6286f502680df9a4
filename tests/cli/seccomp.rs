//! Each rule of the commands' seccomp filter, by the errno that a raw system call gets.
//!
//! The arguments are invalid, so a call that gets through does nothing and fails in another way.
//! Only `socket` may succeed, and its socket is never used.

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, CLONE_FS, CLONE_NEWUSER, CLONE_SIGHAND, ENOSYS, EPERM,
    SOCK_CLOEXEC, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM, c_long,
};

use crate::prelude::*;

const NO_GRANT: &[&str] = &["--isolation=landlock"];
const NETWORK: &[&str] = &["--isolation=landlock", "--allow-command-net"];
const NAMESPACES: &[&str] = &["--isolation=namespaces"];
const UNCONFINED: &[&str] = &["--allow-all"];
const X32_BIT: c_long = 0x4000_0000;

/// It drops its capabilities, so that an unconfined probe shows any EPERM that their lack causes.
const PROBE: &str = "
import ctypes, sys
libc = ctypes.CDLL(None, use_errno=True)
assert libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
words = [ctypes.c_long(int(word)) for word in sys.argv[1:] + [0] * 6]
print(ctypes.get_errno() if libc.syscall(*words[:7]) == -1 else 0)
";

/// 0 if the call succeeds. Arguments that are left out are 0.
fn errno(flags: &[&str], number: c_long, arguments: &[i32]) -> i32 {
    let arguments: Vec<String> = arguments.iter().map(i32::to_string).collect();
    let probe = sh(format!(
        "python3 -c '{PROBE}' {number} {}",
        arguments.join(" ")
    ));
    let lab = Lab::new().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    let printed = lab
        .run(flags, &Agent::react().shell().calling([probe]))
        .answers("Done.")
        .results()
        .remove(0);
    printed
        .trim()
        .parse()
        .unwrap_or_else(|_| panic!("the probe failed: {printed}"))
}

/// Where the host gives the filter's errno anyway, no control can tell the two apart.
fn host_may_refuse(number: c_long) -> bool {
    let is_set = |name: &str| {
        std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
            .is_ok_and(|value| value.trim() != "0")
    };
    // A container's own filter refuses many of the same calls.
    let is_filtered = std::fs::read_to_string("/proc/self/status")
        .unwrap()
        .contains("Seccomp:\t2");
    is_filtered
        || match number {
            libc::SYS_io_uring_setup => is_set("io_uring_disabled"),
            libc::SYS_syslog => is_set("dmesg_restrict"),
            // Most kernels have no x32, and say ENOSYS themselves.
            _ => number >= X32_BIT,
        }
}

fn assert_refused(flags: &[&str], number: c_long, arguments: &[i32], refusal: i32) {
    assert_eq!(errno(flags, number, arguments), refusal);
    if !host_may_refuse(number) {
        assert_ne!(
            errno(UNCONFINED, number, arguments),
            refusal,
            "the probe fails alike with no filter"
        );
    }
}

fn assert_allowed(flags: &[&str], number: c_long, arguments: &[i32]) {
    assert_eq!(
        errno(flags, number, arguments),
        errno(UNCONFINED, number, arguments)
    );
}

macro_rules! rules {
    ($($name:ident: $check:expr;)*) => {$(
        #[test]
        #[cfg_attr(lacks = "python3", ignore)]
        fn $name() {
            $check;
        }
    )*};
}

fn refused(number: c_long, arguments: &[i32]) {
    assert_refused(NO_GRANT, number, arguments, EPERM);
    assert_eq!(errno(NAMESPACES, number, arguments), EPERM);
}

/// Namespaces make these calls private.
fn landlock_refuses(number: c_long, arguments: &[i32]) {
    assert_refused(NO_GRANT, number, arguments, EPERM);
    assert_allowed(NAMESPACES, number, arguments);
}

/// Key 0 would make `msgget` create a queue. Any other is only looked up.
const UNUSED_KEY: i32 = 0x6e65_7875;

rules! {
    io_uring_setup: refused(libc::SYS_io_uring_setup, &[]);
    io_uring_enter: refused(libc::SYS_io_uring_enter, &[-1]);
    io_uring_register: refused(libc::SYS_io_uring_register, &[-1]);

    // No process has the id -1. Each tier lets a command trace only its own run.
    tracing_is_allowed: assert_allowed(NO_GRANT, libc::SYS_ptrace, &[-1, -1]);
    fanotify: refused(libc::SYS_fanotify_init, &[0x200, -1]);
    file_flags: landlock_refuses(libc::SYS_ioctl, &[-1, 0x4008_6602]);
    signals_for_another_process: landlock_refuses(libc::SYS_fcntl, &[-1, 15]);
    signals_by_descriptor_seem_absent: assert_refused(NO_GRANT, libc::SYS_pidfd_send_signal, &[-1], ENOSYS);
    fchmodat2_seems_absent: assert_eq!(errno(NO_GRANT, 452, &[-1]), ENOSYS);
    setxattrat_seems_absent: assert_eq!(errno(NO_GRANT, 463, &[-1]), ENOSYS);
    limits_of_the_init_process: assert!(errno(NAMESPACES, libc::SYS_prlimit64, &[1, -1]) == EPERM);
    other_families: refused(libc::SYS_socket, &[libc::AF_VSOCK, -1]);
    pidfd_getfd: refused(libc::SYS_pidfd_getfd, &[-1]);
    perf_event_open: refused(libc::SYS_perf_event_open, &[0, 0, -1, -1, -1]);

    shmget: landlock_refuses(libc::SYS_shmget, &[]);
    shmat: landlock_refuses(libc::SYS_shmat, &[-1]);
    shmctl: landlock_refuses(libc::SYS_shmctl, &[-1, -1]);
    semget: landlock_refuses(libc::SYS_semget, &[0, -1]);
    semop: landlock_refuses(libc::SYS_semop, &[-1]);
    semtimedop: landlock_refuses(libc::SYS_semtimedop, &[-1]);
    semctl: landlock_refuses(libc::SYS_semctl, &[-1, 0, -1]);
    msgget: landlock_refuses(libc::SYS_msgget, &[UNUSED_KEY]);
    msgsnd: landlock_refuses(libc::SYS_msgsnd, &[-1]);
    msgrcv: landlock_refuses(libc::SYS_msgrcv, &[-1]);
    msgctl: landlock_refuses(libc::SYS_msgctl, &[-1, -1]);
    mq_open: landlock_refuses(libc::SYS_mq_open, &[]);
    mq_unlink: landlock_refuses(libc::SYS_mq_unlink, &[]);
    keyctl: refused(libc::SYS_keyctl, &[-1]);
    add_key: refused(libc::SYS_add_key, &[]);
    request_key: refused(libc::SYS_request_key, &[]);

    unshare: refused(libc::SYS_unshare, &[1]);
    setns: refused(libc::SYS_setns, &[-1]);
    // The kernel reads the type, at a bad address here, before it asks for a capability.
    mount: refused(libc::SYS_mount, &[0, 0, 1]);
    bpf: refused(libc::SYS_bpf, &[-1]);
    // These flags include `UFFD_USER_MODE_ONLY`, which needs no capability.
    userfaultfd: refused(libc::SYS_userfaultfd, &[-1]);
    // Action 3 needs no capability either.
    syslog: refused(libc::SYS_syslog, &[3, 0, -1]);

    ipv4_needs_the_grant: landlock_refuses(libc::SYS_socket, &[AF_INET, SOCK_STREAM]);
    ipv6_needs_the_grant: landlock_refuses(libc::SYS_socket, &[AF_INET6, SOCK_STREAM]);
    unix_socket: landlock_refuses(libc::SYS_socket, &[AF_UNIX, SOCK_STREAM]);
    netlink_socket: landlock_refuses(libc::SYS_socket, &[AF_NETLINK, SOCK_RAW]);
    the_grant_allows_ipv4: assert_eq!(errno(NETWORK, libc::SYS_socket, &[AF_INET, SOCK_STREAM]), 0);
    the_grant_allows_ipv6: assert_allowed(NETWORK, libc::SYS_socket, &[AF_INET6, SOCK_STREAM]);
    unix_socket_despite_the_grant: assert_refused(NETWORK, libc::SYS_socket, &[AF_UNIX, SOCK_STREAM], EPERM);
    the_grant_allows_listing_interfaces: assert_allowed(NETWORK, libc::SYS_socket, &[AF_NETLINK, SOCK_RAW]);
    other_netlink_despite_the_grant: assert_refused(NETWORK, libc::SYS_socket, &[AF_NETLINK, SOCK_RAW, libc::NETLINK_KOBJECT_UEVENT], libc::EPROTONOSUPPORT);

    datagram_pair: landlock_refuses(libc::SYS_socketpair, &[AF_UNIX, SOCK_DGRAM]);
    datagram_pair_with_a_flag: landlock_refuses(libc::SYS_socketpair, &[AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC]);
    raw_pair: landlock_refuses(libc::SYS_socketpair, &[AF_UNIX, SOCK_RAW]);
    pair_of_another_family: refused(libc::SYS_socketpair, &[AF_INET, SOCK_STREAM]);
    stream_pair_is_allowed: assert_allowed(NO_GRANT, libc::SYS_socketpair, &[AF_UNIX, SOCK_STREAM]);
    packet_pair_is_allowed: assert_allowed(NO_GRANT, libc::SYS_socketpair, &[AF_UNIX, SOCK_SEQPACKET]);

    limits_of_another_process: landlock_refuses(libc::SYS_prlimit64, &[-1]);
    own_limits_are_allowed: assert_allowed(NO_GRANT, libc::SYS_prlimit64, &[0, -1]);

    // The kernel rejects both sets of flags, so no process starts.
    clone_into_a_user_namespace: refused(libc::SYS_clone, &[CLONE_NEWUSER | CLONE_FS]);
    other_clones_are_allowed: assert_allowed(NO_GRANT, libc::SYS_clone, &[CLONE_SIGHAND]);
    clone3_seems_absent: assert_refused(NO_GRANT, libc::SYS_clone3, &[], ENOSYS);
    x32_seems_absent: assert_refused(NO_GRANT, X32_BIT | libc::SYS_getpid, &[], ENOSYS);
}
