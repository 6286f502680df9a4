//! The few calls that the init process answers in the kernel's place, under namespaces: changes to an
//! id that the container lacks, the size of its memory, a 32-bit program's sockets, another
//! process's limits, and room on a disk. It also readies a folder for a rename.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use libc::c_long;
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::bpf::Comparison::{Gt, MaskedEq, Ne};
use super::bpf::{self, Programs, Rule, always, fail};
use super::caller::{Answer, Caller};
use super::calls::{checked, path_of};
use super::seccomp::{self, Sockets};
use super::{i386, renames};
use crate::disk::SharedDisk;
use crate::processes::Process;
use crate::protocol::{Fake, Powers};

/// Each call, with the indexes of its arguments that are ids.
type IdCalls = &'static [(c_long, &'static [u8])];

const CHANGES_OF_OWNER: IdCalls = &[
    (libc::SYS_fchown, &[1, 2]),
    (libc::SYS_fchownat, &[2, 3]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, &[1, 2]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, &[1, 2]),
];
const CHANGES_OF_USER: IdCalls = &[
    (libc::SYS_setuid, &[0]),
    (libc::SYS_setgid, &[0]),
    (libc::SYS_setreuid, &[0, 1]),
    (libc::SYS_setregid, &[0, 1]),
    (libc::SYS_setresuid, &[0, 1, 2]),
    (libc::SYS_setresgid, &[0, 1, 2]),
];
/// What these and their scripts change is no part of a task's work.
const PACKAGE_MANAGERS: [&str; 13] = [
    "apk", "apt", "apt-get", "aptitude", "dnf", "dnf5", "dpkg", "dpkg-deb", "microdnf", "pacman",
    "rpm", "yum", "zypper",
];

pub struct Emulator {
    pub powers: Powers,
    /// The memory quota, if one was given.
    pub memory: Option<u64>,
    pub sockets: Sockets,
    /// The devices of the writable overlays.
    pub overlays: Vec<u64>,
    pub allowance: Option<Allowance>,
}

/// A disk quota that is only polled. One `fallocate` could fill the disk between two looks.
pub struct Allowance {
    pub disk: SharedDisk,
    /// It does not bound these.
    pub write_grants: Vec<PathBuf>,
}

impl Emulator {
    /// Filters this thread, and so all that it starts later. Says whether the calls will be answered,
    /// and gives the fakes as they come.
    pub fn start(self) -> io::Result<(bool, Vec<mpsc::Receiver<Fake>>)> {
        let (faked, mut rules) = (self.faked_calls(), seccomp::socket_making_calls());
        rules.extend(faked.clone());
        rules.push((libc::SYS_prlimit64, vec![(0, Ne, 0)]));
        if self.memory.is_some() {
            rules.extend(always(&[libc::SYS_sysinfo]));
        }
        if !self.overlays.is_empty() {
            rules.extend(always(renames::CALLS));
        }
        if self.allowance.is_some() {
            let frees = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE;
            rules.push((libc::SYS_fallocate, vec![(1, MaskedEq(frees), 0)]));
        }
        // The first of each kind waits for the shell, so a flood of one cannot hide the other.
        let (senders, fakes): (Vec<_>, _) = [1, 1].map(mpsc::sync_channel).into_iter().unzip();
        let note = move |fake: Fake| drop(senders[usize::from(fake.is_of_user)].try_send(fake));
        let (is_lone, own_note) = (self.powers == Powers::LoneRoot, note.clone());
        let (hand_over, listener) = mpsc::channel();
        // Started first, so that its own calls are not filtered.
        std::thread::Builder::new().spawn(move || {
            if let Ok(listener) = listener.recv() {
                Caller::serve(&listener, |caller| self.decide(caller, &own_note));
            }
        })?;
        let stages = [(libc::SECCOMP_RET_USER_NOTIF, rules)];
        if let Some(listener) = bpf::install_with_listener(&stages, Programs::AlsoI386)? {
            return Ok((hand_over.send(listener).is_ok(), fakes));
        }
        // Under another program's listener no fake can be seen, so one is presumed.
        if is_lone {
            bpf::install(&[(fail(0), faked)], Programs::AlsoI386)?;
            let program = "a program that cannot be watched here".to_owned();
            note(Fake {
                program,
                id: 1,
                is_of_user: true,
            });
        }
        Ok((false, fakes))
    }

    fn last_id(&self) -> u32 {
        match self.powers {
            Powers::Container(range) => range.count,
            Powers::LoneRoot | Powers::None => 0,
        }
    }

    /// Package managers and `tar` would stop at the first id that is not there.
    fn faked_calls(&self) -> Vec<Rule> {
        let calls = match self.powers {
            Powers::None => Vec::new(),
            Powers::LoneRoot | Powers::Container(_) => [CHANGES_OF_OWNER, CHANGES_OF_USER].concat(),
        };
        let is_lacking = |index| vec![(index, Gt, self.last_id().cast_signed()), (index, Ne, -1)];
        let rules_of = |(call, indexes): (c_long, &'static [u8])| {
            indexes.iter().map(move |index| (call, is_lacking(*index)))
        };
        calls.into_iter().flat_map(rules_of).collect()
    }

    fn decide(&self, caller: &Caller, note: &impl Fn(Fake)) -> io::Result<Answer> {
        match (caller.call(), self.memory) {
            ((call, _), _) if renames::CALLS.contains(&call) => {
                drop(renames::prepare(caller, &self.overlays));
                Ok(Answer::Proceed)
            }
            ((libc::SYS_fallocate, _), _) => self
                .allowance
                .as_ref()
                .map_or(Ok(Answer::Proceed), |it| it.allocate(caller)),
            ((libc::SYS_sysinfo, [address, ..]), Some(bytes)) => {
                tell_memory(caller, address, bytes).or(Ok(Answer::Proceed))
            }
            // Any of the init process's threads stands for it, and a filter cannot know them all.
            ((libc::SYS_prlimit64, [id, ..]), _) => {
                match Path::new("/proc/1/task")
                    .join((id as i32).to_string())
                    .exists()
                {
                    true => Err(Errno::PERM.into()),
                    false => Ok(Answer::Proceed),
                }
            }
            ((i386::SYS_SOCKETCALL, [call, address, ..]), _) => {
                self.make_socket(caller, call as i32, u64::from(address as u32))
            }
            ((call, arguments), _) => {
                let mut calls = CHANGES_OF_OWNER.iter().chain(CHANGES_OF_USER);
                let (_, indexes) = calls
                    .find(|(known, _)| *known == call)
                    .ok_or(Errno::NOSYS)?;
                let mut ids = indexes.iter().map(|it| arguments[usize::from(*it)] as u32);
                let id = ids.find(|id| (self.last_id() + 1..u32::MAX).contains(id));
                let is_of_user = CHANGES_OF_USER.iter().any(|(known, _)| *known == call);
                if let Some((id, program)) = id.zip(program_to_blame(caller)) {
                    note(Fake {
                        program,
                        id,
                        is_of_user,
                    });
                }
                // Where users are real, a program must not go on as root in another's place.
                match self.powers {
                    Powers::Container(_) if is_of_user => Ok(Answer::Proceed),
                    _ => Ok(Answer::Value(0)),
                }
            }
        }
    }

    /// The arguments are read once, so the caller cannot change them after they are checked.
    fn make_socket(&self, caller: &Caller, call: i32, address: u64) -> io::Result<Answer> {
        let count = if call == i386::SOCKET { 3 } else { 4 };
        let (bytes, mut arguments) = (caller.read(address, 4 * count)?, [0; 4]);
        for (argument, bytes) in arguments.iter_mut().zip(bytes.as_chunks().0) {
            *argument = i32::from_ne_bytes(*bytes);
        }
        let [family, kind_and_flags, protocol, results] = arguments;
        let (kind, flags) = (
            kind_and_flags & 0xF,
            (kind_and_flags & !0xF).cast_unsigned(),
        );
        let is_connected = matches!(kind, libc::SOCK_STREAM | libc::SOCK_SEQPACKET);
        if call == i386::SOCKETPAIR {
            if family != libc::AF_UNIX || !(is_connected || self.sockets.unix) {
                return Err(Errno::PERM.into());
            }
            let kind = SocketType::from_raw(kind.cast_unsigned());
            let own_flags = SocketFlags::from_bits_retain(flags) | SocketFlags::CLOEXEC;
            let (one, other) = rustix::net::socketpair(AddressFamily::UNIX, kind, own_flags, None)?;
            let give = |end| caller.give(end, OFlags::from_bits_retain(flags));
            let numbers = [give(&one)?, give(&other)?].map(i32::to_ne_bytes);
            caller.write(results.cast_unsigned().into(), numbers.as_flattened())?;
            return Ok(Answer::Value(0));
        }
        // This thread could make a raw socket, which the caller may have no right to.
        let is_plain = is_connected || kind == libc::SOCK_DGRAM || family == libc::AF_NETLINK;
        if !is_plain || self.sockets.families().all(|allowed| allowed != family) {
            return Err(Errno::PERM.into());
        }
        // SAFETY: the call takes plain numbers, and returns a new descriptor that nothing else owns.
        let socket = unsafe {
            let made = libc::socket(family, kind_and_flags | libc::SOCK_CLOEXEC, protocol);
            OwnedFd::from_raw_fd(checked(made)? as i32)
        };
        Ok(Answer::File(socket, OFlags::from_bits_retain(flags)))
    }
}

impl Allowance {
    /// Makes the call itself, so that the next one finds its blocks taken.
    fn allocate(&self, caller: &Caller) -> io::Result<Answer> {
        let (_, [file, mode, offset, bytes, ..]) = caller.call();
        let Ok(file) = caller.borrow(file as i32) else {
            return Ok(Answer::Proceed);
        };
        let path = std::fs::read_link(path_of(&file))?;
        let is_in_memory = rustix::fs::fstatfs(&file)?.f_type as u32 == libc::TMPFS_MAGIC as u32;
        // That is left to the caller, whom the watchdog can end meanwhile.
        if is_in_memory || self.write_grants.iter().any(|it| path.starts_with(it)) {
            return Ok(Answer::Proceed);
        }
        let mut disk = self.disk.lock();
        if !disk.admit(bytes) {
            return Err(Errno::NOSPC.into());
        }
        rustix::fs::fallocate(
            &file,
            FallocateFlags::from_bits_retain(mode as u32),
            offset,
            bytes,
        )?;
        Ok(Answer::Value(0))
    }
}

/// The caller's name, unless it works for a package manager.
fn program_to_blame(caller: &Caller) -> Option<String> {
    let first = Process::read(caller.process().ok()?)?;
    let program = first.program.clone();
    let mut lineage = std::iter::successors(Some(first), |it| Process::read(it.parent?));
    let is_excused = lineage.any(|it| PACKAGE_MANAGERS.contains(&it.program.as_str()));
    (!is_excused).then_some(program)
}

/// Java and .NET take a limit only from a real cgroup, and else size their heaps by this call.
fn tell_memory(caller: &Caller, address: u64, bytes: u64) -> io::Result<Answer> {
    // The kernel's structure. musl's has spare room at its end.
    let mut answer = [0; 112];
    // SAFETY: the call fills in that many bytes.
    checked(unsafe { libc::syscall(libc::SYS_sysinfo, answer.as_mut_ptr()) })?;
    let fields = [
        offset_of!(libc::sysinfo, totalram),
        offset_of!(libc::sysinfo, freeram),
    ];
    for offset in fields {
        if let Some(field) = answer[offset..].first_chunk_mut() {
            *field = u64::from_ne_bytes(*field).min(bytes).to_ne_bytes();
        }
    }
    caller.write(address, &answer).map(|()| Answer::Value(0))
}
