//! A command's thread that is held in a system call, until the supervisor answers for it.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::calls::checked;
use super::i386;
use crate::processes::parse_pid;

pub enum Answer {
    Value(i64),
    /// The kernel makes the call. Safe only if no check depended on the caller's memory.
    Proceed,
    /// The call returns this file, with these flags.
    File(OwnedFd, OFlags),
}

pub struct Caller<'a> {
    listener: &'a OwnedFd,
    notice: libc::seccomp_notif,
}

impl<'a> Caller<'a> {
    /// Answers each call in turn. If this ends, and the listener closes, every such call fails.
    pub fn serve(listener: &OwnedFd, mut decide: impl FnMut(&Caller) -> io::Result<Answer>) {
        loop {
            match Caller::next(listener) {
                Ok(caller) => caller.answer(decide(&caller)),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {}
                Err(_) => return,
            }
        }
    }

    /// Blocks until there is one.
    fn next(listener: &'a OwnedFd) -> io::Result<Self> {
        // SAFETY: the structure is plain numbers, and the kernel wants them zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in one such structure.
        checked(unsafe {
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &mut notice,
            )
        })?;
        Ok(Self { listener, notice })
    }

    /// The call's native number, and its arguments.
    pub fn call(&self) -> (libc::c_long, [u64; 6]) {
        let libc::seccomp_data { nr, arch, args, .. } = self.notice.data;
        let of_i386 = (arch == i386::ARCHITECTURE).then(|| i386::call_of(nr.cast_unsigned()));
        (of_i386.flatten().unwrap_or(nr.into()), args)
    }

    pub fn thread(&self) -> u32 {
        self.notice.pid
    }

    pub fn process(&self) -> io::Result<Pid> {
        self.status("Tgid:", parse_pid)
    }

    /// The user that it opens files as.
    pub fn user(&self) -> io::Result<u32> {
        self.status("Uid:", |id| id.parse().ok())
    }

    /// The last word of a line of its status.
    fn status<T>(&self, name: &str, parse: fn(&str) -> Option<T>) -> io::Result<T> {
        let status = std::fs::read(format!("/proc/{}/status", self.thread()))?;
        let status = String::from_utf8_lossy(&status);
        let mut lines = status.lines();
        let value =
            lines.find_map(|line| parse(line.strip_prefix(name)?.split_whitespace().last()?));
        Ok(value.ok_or(Errno::SRCH)?)
    }

    /// What was opened by the thread's id is the caller's only if it is still waiting afterwards.
    fn still_waiting<T>(&self, opened: T) -> io::Result<T> {
        // SAFETY: this request reads one id.
        checked(unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &self.notice.id,
            )
        })
        .map(|_| opened)
    }

    fn memory(&self, writes: bool) -> io::Result<File> {
        let path = format!("/proc/{}/mem", self.thread());
        self.still_waiting(File::options().read(true).write(writes).open(path)?)
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory(false)?
            .read_exact_at(&mut bytes, address)
            .map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        Ok(self
            .memory(true)?
            .write_all_at(bytes, address)
            .map_err(|_| Errno::FAULT)?)
    }

    pub fn string(&self, address: u64) -> io::Result<CString> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self
            .memory(false)?
            .read_at(&mut bytes, address)
            .map_err(|_| Errno::FAULT)?;
        Ok(std::ffi::CStr::from_bytes_until_nul(&bytes[..length])
            .map_err(|_| Errno::NAMETOOLONG)?
            .to_owned())
    }

    pub fn path(&self, address: u64) -> io::Result<PathBuf> {
        Ok(OsStr::from_bytes(self.string(address)?.as_bytes()).into())
    }

    /// The link in `/proc` to what the descriptor names, which may be `AT_FDCWD`.
    pub fn link_to(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread()).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread()).into(),
        }
    }

    /// Finds the file that the caller means. An empty path means `start` itself.
    pub fn find(&self, start: i32, path: &Path, follow: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        // To us, `self` would be the init process. libc and tar name descriptors in this way.
        let by_descriptor = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]
            .iter()
            .find_map(|prefix| {
                let mut rest = path.strip_prefix(prefix).ok()?.iter();
                Some((rest.next()?.to_str()?.parse().ok()?, rest.as_path()))
            });
        let (start, path) = by_descriptor.unwrap_or((start, path));
        let start = if path.is_absolute() {
            "/".into()
        } else {
            self.link_to(start)
        };
        let start = match rustix::fs::open(start, flags, Mode::empty()) {
            Err(Errno::NOENT) => return Err(Errno::BADF.into()),
            opened => self.still_waiting(opened?)?,
        };
        if path.as_os_str().is_empty() {
            return Ok(start);
        }
        let flags = if follow {
            flags
        } else {
            flags | OFlags::NOFOLLOW
        };
        Ok(rustix::fs::openat2(
            start,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::NO_MAGICLINKS,
        )?)
    }

    /// Our own copy of one of the caller's descriptors.
    pub fn borrow(&self, descriptor: i32) -> io::Result<OwnedFd> {
        let process =
            self.still_waiting(process::pidfd_open(self.process()?, PidfdFlags::empty())?)?;
        Ok(process::pidfd_getfd(
            process,
            descriptor,
            PidfdGetfdFlags::empty(),
        )?)
    }

    /// The caller may have been killed meanwhile, and then needs no answer.
    fn answer(&self, answer: io::Result<Answer>) {
        let mut response = libc::seccomp_notif_resp {
            id: self.notice.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match answer {
            Ok(Answer::Value(value)) => response.val = value,
            Ok(Answer::Proceed) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Answer::File(file, flags)) => {
                match self.add_file(&file, flags, libc::SECCOMP_ADDFD_FLAG_SEND as u32) {
                    Ok(_) => return,
                    Err(error) => return self.answer(Err(error)),
                }
            }
            Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EPERM),
        }
        // SAFETY: this request reads one such structure.
        unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &response,
            )
        };
    }

    /// Gives the caller a file while it waits, and says which of its descriptors that is.
    pub fn give(&self, file: &OwnedFd, flags: OFlags) -> io::Result<i32> {
        self.add_file(file, flags, 0)
    }

    fn add_file(&self, file: &OwnedFd, flags: OFlags, manner: u32) -> io::Result<i32> {
        let gift = libc::seccomp_notif_addfd {
            id: self.notice.id,
            flags: manner,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        // SAFETY: this request reads one such structure.
        checked(unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &gift,
            )
        })
        .map(|descriptor| descriptor as i32)
    }
}
