//! Confines what Landlock does not: modes, owners, times, attributes, watches, priorities, and
//! what `/proc` tells of other processes.
//!
//! A command can change its arguments while they are checked. So the supervisor copies them once,
//! opens the file, checks where that descriptor lies, and makes the call on it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::c_long;
use rustix::fs::{
    self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags,
    inotify,
};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::bpf::Comparison::{MaskedEq, Ne};
use super::bpf::{Rule, always};
use super::caller::{Answer, Caller};
use super::calls::path_of;
use crate::processes::{Process, parse_pid};
use crate::protocol::Access;

const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const IOPRIO_WHO_PROCESS: u64 = 1;
/// The first argument of each is a thread, or 0 for the caller.
const SCHEDULING: [c_long; 4] = [
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Mode,
    Owner,
    Times,
    SetAttribute,
    RemoveAttribute,
    GetAttribute,
    ListAttributes,
}

/// How a call names its file. The action's own arguments follow.
#[derive(Clone, Copy)]
enum Naming {
    Path,
    /// A path whose last link is not followed.
    Link,
    Descriptor,
    /// A folder and a path, and the index of the flags if there are any.
    At(Option<usize>),
}

const FILE_CALLS: &[(c_long, Action, Naming)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Action::Mode, Naming::Path),
    (libc::SYS_fchmod, Action::Mode, Naming::Descriptor),
    (libc::SYS_fchmodat, Action::Mode, Naming::At(None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Action::Owner, Naming::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Action::Owner, Naming::Link),
    (libc::SYS_fchown, Action::Owner, Naming::Descriptor),
    (libc::SYS_fchownat, Action::Owner, Naming::At(Some(4))),
    (libc::SYS_utimensat, Action::Times, Naming::At(Some(3))),
    (libc::SYS_setxattr, Action::SetAttribute, Naming::Path),
    (libc::SYS_lsetxattr, Action::SetAttribute, Naming::Link),
    (
        libc::SYS_fsetxattr,
        Action::SetAttribute,
        Naming::Descriptor,
    ),
    (libc::SYS_removexattr, Action::RemoveAttribute, Naming::Path),
    (
        libc::SYS_lremovexattr,
        Action::RemoveAttribute,
        Naming::Link,
    ),
    (
        libc::SYS_fremovexattr,
        Action::RemoveAttribute,
        Naming::Descriptor,
    ),
    (libc::SYS_getxattr, Action::GetAttribute, Naming::Path),
    (libc::SYS_lgetxattr, Action::GetAttribute, Naming::Link),
    (libc::SYS_listxattr, Action::ListAttributes, Naming::Path),
    (libc::SYS_llistxattr, Action::ListAttributes, Naming::Link),
];

pub fn guarded_calls() -> Vec<Rule> {
    let mut rules = always(&[
        libc::SYS_inotify_add_watch,
        libc::SYS_setpriority,
        libc::SYS_ioprio_set,
    ]);
    rules.extend(FILE_CALLS.iter().map(|(call, ..)| (*call, Vec::new())));
    rules.extend(SCHEDULING.map(|call| (call, vec![(0, Ne, 0)])));
    rules
}

pub fn reading_opens() -> Vec<Rule> {
    let otherwise = libc::O_WRONLY | libc::O_RDWR | libc::O_DIRECTORY | libc::O_PATH;
    let only_reads = |flags| vec![(flags, MaskedEq(otherwise), 0)];
    vec![
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, only_reads(1)),
        (libc::SYS_openat, only_reads(2)),
    ]
}

struct Supervisor {
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// Whether some of the run's processes are checks. A caller then reads only of itself.
    hides_others: Arc<AtomicBool>,
}

pub fn start(listener: OwnedFd, access: &Access, hides_others: Arc<AtomicBool>) -> io::Result<()> {
    let system = access
        .system
        .iter()
        .filter_map(|path| path.canonicalize().ok());
    let readable = system
        .chain(access.read.iter().chain(&access.write).cloned())
        .collect();
    let supervisor = Supervisor {
        readable,
        writable: access.write.clone(),
        hides_others,
    };
    let serve = move || Caller::serve(&listener, |caller| supervisor.decide(caller));
    std::thread::Builder::new().spawn(serve).map(drop)
}

impl Supervisor {
    fn decide(&self, caller: &Caller) -> io::Result<Answer> {
        let (call, arguments) = caller.call();
        if let Some((_, action, naming)) = FILE_CALLS.iter().find(|(known, ..)| *known == call) {
            return self
                .act_on_file(caller, *action, *naming)
                .map(Answer::Value);
        }
        let if_ours = |thread: u64| match Pid::from_raw((thread as i32).max(0)) {
            Some(thread) if !is_ours(thread) => Err(Errno::PERM.into()),
            _ => Ok(Answer::Proceed),
        };
        // Landlock refuses the rest of /proc, so it does not matter if the path changes now.
        let open = |start, path, flags: u64| {
            let file = open_own_process_file(caller, start, path, &self.hides_others);
            Ok(file.map_or(Answer::Proceed, |file| {
                Answer::File(file, OFlags::from_bits_retain(flags as u32))
            }))
        };
        match (call, arguments) {
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_open, [path, flags, ..]) => open(libc::AT_FDCWD, path, flags),
            (libc::SYS_openat, [start, path, flags, ..]) => open(start as i32, path, flags),
            (libc::SYS_inotify_add_watch, [watcher, path, mask, ..]) => {
                let mask = inotify::WatchFlags::from_bits_retain(mask as u32);
                let follow = !mask.contains(inotify::WatchFlags::DONT_FOLLOW);
                let file = caller.find(libc::AT_FDCWD, &caller.path(path)?, follow)?;
                lies_in(&file, &self.readable)?
                    .then_some(())
                    .ok_or(Errno::ACCESS)?;
                let watch = inotify::add_watch(
                    caller.borrow(watcher as i32)?,
                    path_of(&file),
                    mask - inotify::WatchFlags::DONT_FOLLOW,
                )?;
                Ok(Answer::Value(watch.into()))
            }
            (libc::SYS_setpriority, [0, thread, ..])
            | (libc::SYS_ioprio_set, [IOPRIO_WHO_PROCESS, thread, ..]) => if_ours(thread),
            (_, [thread, ..]) if SCHEDULING.contains(&call) => if_ours(thread),
            _ => Err(Errno::PERM.into()),
        }
    }

    fn act_on_file(&self, caller: &Caller, action: Action, naming: Naming) -> io::Result<i64> {
        let (_, all) = caller.call();
        let (file, [first, second, third, fourth]) = match naming {
            Naming::Descriptor => (
                caller.find((all[0] as i32).max(-1), "".as_ref(), true)?,
                [all[1], all[2], all[3], all[4]],
            ),
            Naming::Path | Naming::Link => {
                let path = Some(caller.path(all[0])?)
                    .filter(|path| path != Path::new(""))
                    .ok_or(Errno::NOENT)?;
                (
                    caller.find(libc::AT_FDCWD, &path, matches!(naming, Naming::Path))?,
                    [all[1], all[2], all[3], all[4]],
                )
            }
            Naming::At(flags) => {
                let flags = AtFlags::from_bits_retain(flags.map_or(0, |index| all[index] as u32));
                let path = if all[1] == 0 {
                    PathBuf::new()
                } else {
                    caller.path(all[1])?
                };
                if all[1] != 0 && path == Path::new("") && !flags.contains(AtFlags::EMPTY_PATH) {
                    return Err(Errno::NOENT.into());
                }
                let follows = !flags.contains(AtFlags::SYMLINK_NOFOLLOW);
                let found = caller.find(all[0] as i32, &path, follows)?;
                (found, [all[2], all[3], all[4], all[5]])
            }
        };
        match action {
            // As if it had none, or `ls -l` would complain of every link to somewhere else.
            Action::GetAttribute | Action::ListAttributes => lies_in(&file, &self.readable)?
                .then_some(())
                .ok_or(Errno::NOTSUP)?,
            _ => lies_in(&file, &self.writable)?
                .then_some(())
                .ok_or(Errno::PERM)?,
        }
        let path = path_of(&file);
        let fetch = |address, room: u64, get: &dyn Fn(&mut [u8]) -> io::Result<usize>| {
            let mut value = vec![0; (room as usize).min(MAX_ATTRIBUTE_BYTES)];
            let length = get(&mut value)?;
            caller
                .write(address, &value[..length.min(value.len())])
                .map(|()| length as i64)
        };
        let id = |id: u64| Some(id as u32).filter(|id| *id != u32::MAX);
        match action {
            Action::Mode => fs::chmod(&path, Mode::from_raw_mode(first as u32))?,
            Action::Owner => fs::chown(
                &path,
                id(first).map(Uid::from_raw),
                id(second).map(Gid::from_raw),
            )?,
            Action::Times => fs::utimensat(CWD, &path, &times(caller, first)?, AtFlags::empty())?,
            Action::SetAttribute if third as usize > MAX_ATTRIBUTE_BYTES => {
                return Err(Errno::TOOBIG.into());
            }
            Action::SetAttribute => {
                let (name, value) = (caller.string(first)?, caller.read(second, third as usize)?);
                let flags = XattrFlags::from_bits_retain(fourth as u32);
                fs::setxattr(&path, name, &value, flags)?;
            }
            Action::RemoveAttribute => fs::removexattr(&path, caller.string(first)?)?,
            Action::GetAttribute => {
                return fetch(second, third, &|value| {
                    Ok(fs::getxattr(&path, caller.string(first)?, value)?)
                });
            }
            Action::ListAttributes => {
                return fetch(first, second, &|names| Ok(fs::listxattr(&path, names)?));
            }
        }
        Ok(0)
    }
}

/// A pipe or a memory file lies nowhere, and is the caller's own.
fn lies_in(file: &OwnedFd, places: &[PathBuf]) -> io::Result<bool> {
    let path = std::fs::read_link(path_of(file))?;
    let name = path.as_os_str().as_encoded_bytes();
    Ok(places.iter().any(|place| path.starts_with(place))
        || name.starts_with(b"pipe:")
        || name.starts_with(b"/memfd:") && fs::fstat(file)?.st_nlink == 0)
}

fn times(caller: &Caller, address: u64) -> io::Result<Timestamps> {
    let mut numbers = [0, fs::UTIME_NOW, 0, fs::UTIME_NOW];
    if address != 0 {
        let bytes = caller.read(address, size_of_val(&numbers))?;
        for (number, bytes) in numbers.iter_mut().zip(bytes.as_chunks().0) {
            *number = i64::from_ne_bytes(*bytes);
        }
    }
    let time = |at: usize| Timespec {
        tv_sec: numbers[at],
        tv_nsec: numbers[at + 1],
    };
    Ok(Timestamps {
        last_access: time(0),
        last_modification: time(2),
    })
}

/// Whether a command started it. The init process inherits every orphan, so it is an ancestor of all.
fn is_ours(thread: Pid) -> bool {
    let parent = |child: &Pid| Process::read(*child)?.parent;
    std::iter::successors(parent(&thread), parent).any(|ancestor| ancestor == getpid())
}

fn open_own_process_file(
    caller: &Caller,
    start: i32,
    path: u64,
    hides_others: &AtomicBool,
) -> Option<OwnedFd> {
    let mut path = caller.path(path).ok()?;
    if path.is_relative() {
        path = caller.link_to(start).read_link().ok()?.join(path);
    }
    let inside = path.strip_prefix("/proc").ok()?;
    let mut parts = inside.iter();
    let (process, rest) = match parts.next()?.to_str()? {
        "self" => (caller.process().ok()?, parts.as_path()),
        "thread-self" => (
            Pid::from_raw(caller.thread().cast_signed())?,
            parts.as_path(),
        ),
        "mounts" | "net" => (caller.process().ok()?, inside),
        number => (parse_pid(number)?, parts.as_path()),
    };
    let folder = std::fs::File::open(format!("/proc/{process}"))
        .ok()
        .filter(|_| is_ours(process))?;
    if hides_others.load(Ordering::SeqCst) && process != caller.process().ok()? {
        return None;
    }
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    fs::openat2(
        folder,
        rest,
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
        within,
    )
    .ok()
}
