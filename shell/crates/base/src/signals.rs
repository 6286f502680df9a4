//! The signals that end runs in good order, and those that must not end the process.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

const ENDING: [(i32, &str); 3] = [(SIGINT, "SIGINT"), (SIGTERM, "SIGTERM"), (SIGHUP, "SIGHUP")];

/// The number of the signal that came, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Makes a write past `ulimit -f` an error, where it would kill the process.
pub fn survive_large_files() -> io::Result<()> {
    disregard(SIGXFSZ)
}

/// Has a signal end every run in good order, instead of ending the process. Call it before any thread starts.
pub fn catch() -> io::Result<()> {
    for (signal, _) in ENDING {
        // That is how `nohup` asks a program to outlive its terminal.
        if signal == SIGHUP && is_ignored(signal) {
            disregard(signal)?;
        } else {
            signal_hook::flag::register_usize(signal, CAUGHT.clone(), signal as usize)?;
        }
    }
    // Otherwise the kernel reaps our children itself, and their exit statuses are lost.
    if is_ignored(SIGCHLD) {
        disregard(SIGCHLD)?;
    }
    unblock_all();
    Ok(())
}

pub fn caught() -> Option<&'static str> {
    let caught = CAUGHT.load(Ordering::Relaxed);
    ENDING
        .iter()
        .find(|(signal, _)| *signal as usize == caught)
        .map(|(_, name)| *name)
}

pub fn caught_number() -> Option<i32> {
    Some(CAUGHT.load(Ordering::Relaxed) as i32).filter(|number| *number != 0)
}

/// Catches a signal with a handler that does nothing, since commands would inherit an ignored signal.
fn disregard(signal: i32) -> io::Result<()> {
    signal_hook::flag::register(signal, Arc::default()).map(drop)
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// A harness's thread passes its mask on to what it starts.
fn unblock_all() {
    let mut none = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: the first call initialises the set, and the second only reads it.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
}
