//! When a run must stop: at its deadline, or at a signal.

use std::io::{self, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nexus_contract::duration;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::failure::{Cause, Failure};
use crate::signals;

/// The longest that a wait goes without looking for a signal.
pub const SLICE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
    heeds_signals: bool,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
            heeds_signals: true,
        }
    }

    /// A deadline for saving what a run has done, which a signal is no reason to lose.
    pub fn despite_signals(timeout: Duration) -> Self {
        Self {
            heeds_signals: false,
            ..Self::after(timeout)
        }
    }

    pub fn at_least(self, timeout: Duration) -> Self {
        Self {
            timeout: self.timeout.max(timeout),
            ..self
        }
    }

    /// Does work whose time does not count.
    pub fn pausing<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let paused = Instant::now();
        let output = work();
        self.start += paused.elapsed();
        output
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
        match (signals::caught(), self.time_left()) {
            (Some(signal), _) if self.heeds_signals => Err(Failure::new(
                Cause::Signal,
                format!("the run was ended by the signal {signal}"),
            )),
            (_, Duration::ZERO) => {
                let time = duration::format(self.timeout);
                let message = format!("the deadline of {time} passed; raise --timeout");
                Err(Failure::new(Cause::Deadline, message))
            }
            (_, left) => Ok(left.min(SLICE)),
        }
    }

    /// Stdin, whose reads fail with a [`Failure`] inside the error once the run must stop.
    pub fn stdin(self) -> impl Read {
        io::BufReader::new(Stdin(self))
    }

    /// Runs work that cannot be interrupted on a thread of its own, and abandons it if time runs out.
    pub fn race<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(work())))
            .map_err(|error| Failure::host_fault("cannot start a thread", &error))?;
        loop {
            match receiver.recv_timeout(self.next_slice()?) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new(Cause::Internal, "a helper thread panicked"));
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
