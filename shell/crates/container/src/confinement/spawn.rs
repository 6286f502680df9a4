//! Starts init processes and commands. The standard library can neither start a process in new
//! namespaces nor run a program by its descriptor, short of a `fork`, whose cost grows with memory.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::process::{self, Pid, PidfdFlags};

use super::calls::{checked, inherited_descriptors, open_plainly};
use super::{ids, vfork};
use crate::confined::Launch;
use crate::protocol::INIT_FLAG;

/// Starts an init process, with these flags of `clone`.
pub fn start_init(socket: BorrowedFd, flags: c_int, log: Option<BorrowedFd>) -> io::Result<Pid> {
    let descriptors = inherited_descriptors();
    let arguments = Strings::new(["nexus", INIT_FLAG].into_iter().chain(log.map(|_| "--log")))?;
    let become_init = || {
        if flags & libc::CLONE_NEWNS != 0 {
            ids::keep_capabilities_across_exec()?;
        }
        // SAFETY: the calls take plain numbers, and lists that end in a null pointer. The path
        // still works after the binary is replaced or removed.
        unsafe {
            checked(libc::dup2(socket.as_raw_fd(), 0))?;
            match log {
                Some(log) => libc::dup2(log.as_raw_fd(), 2),
                None => libc::close(2),
            };
            libc::close(1);
            // The harness may have left descriptors open in us.
            checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0))?;
            process::setrlimit(process::Resource::Nofile, descriptors)?;
            libc::execve(
                c"/proc/self/exe".as_ptr(),
                arguments.as_ptr(),
                [std::ptr::null()].as_ptr(),
            );
        }
        Err(io::Error::last_os_error())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { vfork::exec(flags, &become_init) }
}

pub fn spawn_command(launch: Launch) -> io::Result<Pid> {
    // An image could make its shell a link to `/proc/self/exe`, or a script that names it, and so
    // get hold of our binary. By a descriptor that closes at exec, neither runs.
    let program = open_plainly(&launch.program, OFlags::PATH)?;
    let arguments = Strings::new(&launch.arguments)?;
    let variables = Strings::new(&launch.variables)?;
    let folder = CString::new(launch.folder.as_os_str().as_bytes())?;
    let descriptors = inherited_descriptors();
    let become_command = || {
        process::setsid()?;
        // If its input is a terminal, that is its own, as in `nexus eval shell`.
        let _ = process::ioctl_tiocsctty(&launch.streams[0]);
        process::setrlimit(process::Resource::Nofile, descriptors)?;
        process::chdir(folder.as_c_str())?;
        // SAFETY: the calls take plain numbers, and lists that end in a null pointer.
        unsafe {
            for (number, stream) in (0..).zip(&launch.streams) {
                checked(libc::dup2(stream.as_raw_fd(), number))?;
            }
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::syscall(
                libc::SYS_execveat,
                program.as_raw_fd(),
                c"".as_ptr(),
                arguments.as_ptr(),
                variables.as_ptr(),
                libc::AT_EMPTY_PATH,
            );
        }
        Err(io::Error::last_os_error())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { vfork::exec(0, &become_command) }
}

/// Has the program told to end if the thread that starts it does, as when this process is killed.
pub fn end_with_caller(command: &mut Command) {
    let arrange = || {
        Ok(process::set_parent_process_death_signal(Some(
            process::Signal::TERM,
        ))?)
    };
    // SAFETY: it makes one system call, and so neither allocates nor locks in the forked child.
    unsafe { command.pre_exec(arrange) };
}

pub fn exits_within(child: Pid, timeout: Duration) -> bool {
    let exited = || {
        let process = process::pidfd_open(child, PidfdFlags::empty())?;
        let mut polled = [PollFd::new(&process, PollFlags::IN)];
        rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref())
    };
    rustix::io::retry_on_intr(exited) == Ok(1)
}

/// A list of strings as `execve` takes it.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let owned = items
            .into_iter()
            .map(|item| CString::new(item.as_ref().as_bytes()));
        let owned = owned.collect::<Result<Vec<_>, _>>()?;
        let pointers = owned
            .iter()
            .map(|item| item.as_ptr())
            .chain([std::ptr::null()])
            .collect();
        Ok(Self {
            _owned: owned,
            pointers,
        })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
