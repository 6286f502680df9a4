//! Work that a run begins, and waits for later.

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// An effect that takes time, such as a command or a model call. Dropping it ends the effect.
pub trait SlowEffect: Any + Send {
    /// The descriptors whose becoming readable may mean progress.
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// How long until it must be advanced, even with nothing to read.
    fn time_left(&self) -> Duration {
        Duration::MAX
    }

    /// Takes in what has arrived, without blocking, and says whether the effect is done.
    fn advance(&mut self) -> bool;
}

/// Blocks until one of them may have made progress, and for `limit` at most.
pub fn wait_for_progress(effects: &[&dyn SlowEffect], limit: Duration) {
    let timeout = effects
        .iter()
        .map(|effect| effect.time_left())
        .fold(limit, Duration::min);
    let sources = effects.iter().flat_map(|effect| effect.sources());
    let mut sources =
        Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
    // An interrupted or failed poll only means that we look a little early.
    let _ = rustix::event::poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
}
