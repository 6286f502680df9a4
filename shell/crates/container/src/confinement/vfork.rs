//! A new process that runs in this one's memory, while the calling thread waits. Unlike `fork`, it
//! costs the same however large this process is; unlike a thread, it may change its user namespace.

use std::convert::Infallible;
use std::ffi::{c_int, c_void};
use std::io;
use std::panic::{self, AssertUnwindSafe};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::calls::checked;

/// Runs `exec` in a new process, and returns once that has become another program.
///
/// # Safety
///
/// `exec` must only make system calls. It has a small stack, and leaves our memory in mid-step.
pub unsafe fn exec(flags: c_int, exec: &dyn Fn() -> io::Result<Infallible>) -> io::Result<Pid> {
    let (mut stack, mut error) = (Box::<[u128]>::new_uninit_slice(4096), None);
    let top = stack.as_mut_ptr_range().end.cast();
    // SAFETY: the stack outlives the call, and the caller has promised to need little of it.
    let pid = unsafe { start(flags, top, &mut || error = exec().err()) }?;
    match error {
        None => Ok(pid),
        Some(error) => {
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
            Err(error)
        }
    }
}

/// Does `work` in a process that shares our memory and our descriptors. It stands in for the calling
/// thread, so it may allocate, lock and panic as that could, but must leave no thread running.
pub fn stand_in<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    const STACK_BYTES: usize = 8 << 20;
    const GUARD_BYTES: usize = 64 << 10;
    let (mut work, mut result) = (Some(work), None);
    let mut run = || {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        result = work
            .take()
            .map(|it| panic::catch_unwind(AssertUnwindSafe(it)));
    };
    let (access, kind) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: the mapping is new, ends in a guard, and is removed only once its one user has ended.
    let pid = unsafe {
        let stack = mm::mmap_anonymous(std::ptr::null_mut(), STACK_BYTES, access, kind)?;
        let guarded = mm::mprotect(stack, GUARD_BYTES, MprotectFlags::empty());
        let started = guarded
            .map_err(io::Error::from)
            .and_then(|()| start(libc::CLONE_FILES, stack.byte_add(STACK_BYTES), &mut run));
        mm::munmap(stack, STACK_BYTES)?;
        started?
    };
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
    match result {
        Some(result) => Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload))),
        // It was killed, and may have left any lock held. So would a thread have ended us.
        None => std::process::abort(),
    }
}

/// # Safety
///
/// `top` must be the end of a stack that is large enough for `work`, and that nothing else uses.
unsafe fn start(flags: c_int, top: *mut c_void, mut work: &mut dyn FnMut()) -> io::Result<Pid> {
    extern "C" fn child(work: *mut c_void) -> c_int {
        // SAFETY: it points to the argument above, whose thread is suspended.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the call returns only when the child is done with the stack and with `work`.
    let pid = checked(unsafe { libc::clone(child, top, flags, (&raw mut work).cast()) })?;
    Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound.into())
}
