//! The numbers by which a 32-bit x86 program makes the calls that have a rule.

use std::io;

use libc::c_long;

pub const ARCHITECTURE: u32 = 0x4000_0003;
/// Stands in a rule for `socketcall`, which only i386 has. Its first argument picks a call, and its
/// second points to that call's arguments, where no filter can see them.
pub const SYS_SOCKETCALL: c_long = -1;
pub const SOCKET: i32 = 1;
pub const SOCKETPAIR: i32 = 8;

/// As in `asm/unistd_32.h`. Of the calls that take ids, these are the forms with 32 bits.
const NUMBERS: &[(c_long, u32)] = &[
    (SYS_SOCKETCALL, 102),
    (libc::SYS_add_key, 286),
    (libc::SYS_bpf, 357),
    (libc::SYS_capset, 185),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 212),
    (libc::SYS_clone, 120),
    (libc::SYS_fanotify_init, 338),
    (libc::SYS_fchown, 207),
    (libc::SYS_fchownat, 298),
    (libc::SYS_io_uring_enter, 426),
    (libc::SYS_io_uring_register, 427),
    (libc::SYS_io_uring_setup, 425),
    (libc::SYS_keyctl, 288),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 198),
    (libc::SYS_mount, 21),
    (libc::SYS_perf_event_open, 336),
    (libc::SYS_pidfd_getfd, 438),
    (libc::SYS_prlimit64, 340),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, 38),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, 302),
    (libc::SYS_renameat2, 353),
    (libc::SYS_request_key, 287),
    (libc::SYS_setgid, 214),
    (libc::SYS_setgroups, 206),
    (libc::SYS_setns, 346),
    (libc::SYS_setregid, 204),
    (libc::SYS_setresgid, 210),
    (libc::SYS_setresuid, 208),
    (libc::SYS_setreuid, 203),
    (libc::SYS_setuid, 213),
    (libc::SYS_socket, 359),
    (libc::SYS_socketpair, 360),
    (libc::SYS_syslog, 103),
    (libc::SYS_unshare, 310),
    (libc::SYS_userfaultfd, 374),
];

/// A call that is not listed is an error, so that no new rule can spare these programs.
pub fn number_of(call: c_long) -> io::Result<Option<u32>> {
    match NUMBERS.iter().find(|(native, _)| *native == call) {
        Some((_, number)) => Ok(Some(*number)),
        // Their rules confine nothing, and their values have another layout here.
        None if [libc::SYS_sysinfo, libc::SYS_fallocate].contains(&call) => Ok(None),
        None => Err(io::Error::other(format!("call {call} has no i386 number"))),
    }
}

/// The native number of a 32-bit program's call.
pub fn call_of(number: u32) -> Option<c_long> {
    let found = NUMBERS.iter().find(|(_, known)| *known == number);
    found.map(|(native, _)| *native)
}
