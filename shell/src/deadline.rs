//! When a run must stop: at its deadline, or at a signal. Everything that waits goes through here.

use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use nexus_contract::duration;
use rustix::event::{PollFd, PollFlags, Timespec};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::wire::{ErrorCode, Failure};

/// The longest that a wait goes without looking for a signal.
const SLICE: Duration = Duration::from_millis(25);
const SIGNALS: [(i32, &str); 3] = [(SIGINT, "SIGINT"), (SIGTERM, "SIGTERM"), (SIGHUP, "SIGHUP")];

/// One more than the index into `SIGNALS` of the signal that came, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on a signal ends every run in good order, instead of ending the process.
pub fn catch_signals() -> io::Result<()> {
    (1..).zip(SIGNALS).try_for_each(|(mark, (signal, _))| {
        signal_hook::flag::register_usize(signal, CAUGHT.clone(), mark).map(drop)
    })
}

pub fn signal() -> Option<&'static str> {
    Some(
        SIGNALS
            .get(CAUGHT.load(Ordering::Relaxed).checked_sub(1)?)?
            .1,
    )
}

#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
        }
    }

    pub fn at_least(self, timeout: Duration) -> Self {
        Self {
            timeout: self.timeout.max(timeout),
            ..self
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.elapsed())
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.next_slice().map(drop)
    }

    /// How long a caller may block before it asks again.
    pub fn next_slice(&self) -> Result<Duration, Failure> {
        let message = match (signal(), self.time_left()) {
            (Some(signal), _) => format!("the run was ended by the signal {signal}"),
            (None, Duration::ZERO) => {
                format!(
                    "the deadline of {} passed; raise --timeout",
                    duration::format(self.timeout)
                )
            }
            (None, left) => return Ok(left.min(SLICE)),
        };
        Err(Failure::new(ErrorCode::Timeout, message))
    }

    pub fn sleep(&self, length: Duration) -> Result<(), Failure> {
        let start = Instant::now();
        while let Some(left) = length.checked_sub(start.elapsed()) {
            std::thread::sleep(left.min(self.next_slice()?));
        }
        Ok(())
    }

    /// Stdin, whose reads fail with a [`Failure`] inside the error once the run must stop.
    pub fn stdin(self) -> impl Read {
        Stdin(self)
    }

    /// Runs work that cannot be interrupted on a thread of its own, and abandons it if time runs out.
    pub fn race<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(work())))
            .map_err(|error| {
                Failure::new(
                    ErrorCode::Internal,
                    format!("cannot start a thread: {error}"),
                )
            })?;
        loop {
            match receiver.recv_timeout(self.next_slice()?) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new(
                        ErrorCode::Internal,
                        "a helper thread panicked",
                    ));
                }
            }
        }
    }
}

struct Stdin(Deadline);

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        loop {
            let slice = Timespec::try_from(self.0.next_slice().map_err(io::Error::other)?).ok();
            match rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], slice.as_ref()) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                _ => return Ok(rustix::io::read(&stdin, buffer)?),
            }
        }
    }
}
