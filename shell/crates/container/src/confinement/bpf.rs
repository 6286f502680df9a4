//! Compiles rules about system calls into a seccomp filter, and installs it.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long,
    seccomp_data, sock_filter,
};

use super::calls::checked;
use super::i386;

/// The last call that the rules know. `setxattrat` and its kin come next, and then whatever kernels add.
const LAST_KNOWN_CALL: u32 = 462;

/// How the low half of an argument compares to a value.
#[derive(Clone, Copy)]
pub enum Comparison {
    Eq,
    Ne,
    /// Unsigned.
    Gt,
    MaskedEq(i32),
}

/// A call's number, and conditions on its arguments by their indexes. It matches if all of those hold.
pub type Rule = (c_long, Vec<(u8, Comparison, i32)>);

/// A verdict, and the rules that lead to it.
pub type Stage = (u32, Vec<Rule>);

/// The programs that can run under a filter. Any other is killed at its first call.
#[derive(Clone, Copy, PartialEq)]
pub enum Programs {
    Native,
    /// On x86-64, 32-bit programs too, under the same rules.
    AlsoI386,
}

pub fn always(calls: &[c_long]) -> Vec<Rule> {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

pub fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno.cast_unsigned()
}

/// The kernel's name for this binary's calls, as in `linux/audit.h`.
pub fn architecture() -> Result<u32, String> {
    match std::env::consts::ARCH {
        "x86_64" => Ok(0xC000_003E),
        "aarch64" => Ok(0xC000_00B7),
        "riscv64" => Ok(0xC000_00F3),
        other => Err(format!("there is no seccomp filter for {other}")),
    }
}

/// The first stage with a rule that matches gives its verdict. Any other call is allowed.
pub fn install(stages: &[Stage], programs: Programs) -> io::Result<()> {
    load(compile(stages, programs)?, 0).map(drop)
}

/// Gives the descriptor on which the calls that notify must be answered. It installs nothing if the
/// process has a listener already, since it can have only one.
pub fn install_with_listener(stages: &[Stage], programs: Programs) -> io::Result<Option<OwnedFd>> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    match load(compile(stages, programs)?, flags) {
        // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Ok(None),
        Err(error) => Err(error),
    }
}

fn load(mut program: Vec<sock_filter>, flags: libc::c_ulong) -> io::Result<i64> {
    let filter = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_mut_ptr(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the call only reads the list, whose length it is told.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &filter) })
}

fn compile(stages: &[Stage], programs: Programs) -> io::Result<Vec<sock_filter>> {
    let native = section(stages, |call| Ok(call.try_into().ok()))?;
    let mut sections = vec![(architecture().map_err(io::Error::other)?, native)];
    if programs == Programs::AlsoI386 && cfg!(target_arch = "x86_64") {
        sections.push((i386::ARCHITECTURE, section(stages, i386::number_of)?));
    }
    let mut program = vec![read(offset_of!(seccomp_data, arch))];
    for (architecture, section) in sections {
        program.push(branch(BPF_JEQ, architecture, 1, 0));
        program.push(step(BPF_JMP | BPF_JA, section.len() as u32));
        program.extend(section);
    }
    program.push(step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS));
    Ok(program)
}

/// The rules for one architecture, which has its own number for each call, or none.
fn section(
    stages: &[Stage],
    number_of: fn(c_long) -> io::Result<Option<u32>>,
) -> io::Result<Vec<sock_filter>> {
    let read_number = read(offset_of!(seccomp_data, nr));
    // x32's calls pass for native ones, under high numbers. `clone3` hides its flags from a filter;
    // told that it does not exist, libc falls back to `clone`.
    let mut program = vec![
        read_number,
        branch(BPF_JGT, LAST_KNOWN_CALL, 1, 0),
        branch(BPF_JEQ, libc::SYS_clone3 as u32, 0, 1),
        step(BPF_RET, fail(libc::ENOSYS)),
    ];
    for (verdict, rules) in stages {
        for (call, conditions) in rules {
            let Some(number) = number_of(*call)? else {
                continue;
            };
            // Built from its end, so that each condition knows how far it is to there.
            let mut body = vec![step(BPF_RET, *verdict)];
            for &(index, comparison, value) in conditions.iter().rev() {
                let (value, past) = (value.cast_unsigned(), body.len() as u8);
                body.push(match comparison {
                    Comparison::Eq | Comparison::MaskedEq(_) => branch(BPF_JEQ, value, 0, past),
                    Comparison::Ne => branch(BPF_JEQ, value, past, 0),
                    Comparison::Gt => branch(BPF_JGT, value, 0, past),
                });
                if let Comparison::MaskedEq(mask) = comparison {
                    body.push(step(BPF_ALU | BPF_AND, mask.cast_unsigned()));
                }
                body.push(read(
                    offset_of!(seccomp_data, args) + 8 * usize::from(index),
                ));
            }
            body.reverse();
            if !conditions.is_empty() {
                body.push(read_number);
            }
            program.push(branch(BPF_JEQ, number, 0, body.len() as u8));
            program.extend(body);
        }
    }
    program.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

fn read(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Skips `jt` steps if the test holds, and `jf` if not.
fn branch(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = (BPF_JMP | test) as u16;
    sock_filter { code, jt, jf, k }
}

fn step(code: u32, k: u32) -> sock_filter {
    let (code, jt, jf) = (code as u16, 0, 0);
    sock_filter { code, jt, jf, k }
}
