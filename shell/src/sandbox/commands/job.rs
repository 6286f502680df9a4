//! The shell's end of one running command.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::capture::Capture;
use super::exhaustion;
use crate::deadline::{Deadline, SLICE};
use crate::effects::commands::{CommandOutput, CommandStatus};
use crate::failure::Failure;
use crate::sandbox::environment::Keeper;
use crate::sandbox::keeper::channel;
use crate::sandbox::keeper::protocol::{Command, Fault, Report, Request};
use crate::sandbox::{Policy, Quota, confinement};

/// How long a keeper gets to end a command, before the shell goes on without its word.
const GRACE: Duration = Duration::from_millis(100);

pub struct Job {
    keeper: Arc<Keeper>,
    /// Carries the report. Closing it ends the command.
    socket: UnixStream,
    report: Vec<u8>,
    stdout: Capture,
    stderr: Capture,
    started: Instant,
    timeout: Duration,
    timed_out: bool,
}

impl Job {
    pub fn start(
        keeper: Arc<Keeper>,
        command: Command,
        timeout: Duration,
        max_stream_bytes: u64,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let (socket, keepers_end) = UnixStream::pair()?;
        let ((stdout, out), (stderr, err)) = (
            Capture::new(max_stream_bytes)?,
            Capture::new(max_stream_bytes)?,
        );
        keeper.send(
            &Request::Start(command),
            &[keepers_end.as_fd(), out.as_fd(), err.as_fd()],
            deadline,
        )?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            keeper,
            socket,
            report: Vec::new(),
            stdout,
            stderr,
            started: Instant::now(),
            timeout,
            timed_out: false,
        })
    }

    pub fn sources(&self) -> Vec<BorrowedFd<'_>> {
        [
            Some(self.socket.as_fd()),
            self.stdout.source(),
            self.stderr.source(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    pub fn time_left(&self) -> Duration {
        let limit = if self.timed_out {
            self.timeout.saturating_add(GRACE)
        } else {
            self.timeout
        };
        limit.saturating_sub(self.started.elapsed())
    }

    /// Takes in what has arrived, and says whether the command is over. That is when the keeper
    /// says so, not when its output ends: a background child may hold the pipes open.
    pub fn advance(&mut self) -> bool {
        self.stdout.read_some();
        self.stderr.read_some();
        if !matches!(self.socket.read_to_end(&mut self.report), Err(error) if error.kind() == io::ErrorKind::WouldBlock)
        {
            return true;
        }
        if !self.timed_out && self.time_left().is_zero() {
            (self.timed_out, self.timeout) = (true, self.started.elapsed());
            drop(self.socket.shutdown(Shutdown::Write));
            self.keeper.wake();
        }
        self.time_left().is_zero()
    }

    pub fn finish(mut self, policy: &Policy) -> Result<CommandOutput, Failure> {
        let silently = |status| Report {
            status,
            notices: Vec::new(),
        };
        let Report { status, notices } =
            match channel::decode::<Result<Report, Fault>>(&self.report) {
                Some(Ok(report)) => report,
                // The run's own processes may have been at their quota for just that moment.
                Some(Err(fault))
                    if fault.errno == Some(libc::EAGAIN)
                        && self.keeper.is_init
                        && exhaustion::start_spare_threads().is_ok() =>
                {
                    silently(CommandStatus::NotStarted(
                        policy.quotas.name(Quota::Processes) + " was used up; try again",
                    ))
                }
                Some(Err(fault)) => {
                    return Err(Failure::host_fault("cannot start a command", &fault.into()));
                }
                None if self.timed_out => silently(CommandStatus::TimedOut),
                None if self.may_have_killed_keeper(policy) => {
                    silently(CommandStatus::Exited(128 + libc::SIGKILL))
                }
                None => return Err(Keeper::death()),
            };
        let (stdout, stdout_bytes) = self.stdout.drain();
        let (stderr, stderr_bytes) = self.stderr.drain();
        Ok(CommandOutput {
            stdout,
            stderr,
            stdout_bytes,
            stderr_bytes,
            status,
            notices,
        })
    }

    fn may_have_killed_keeper(&self, policy: &Policy) -> bool {
        let can_signal =
            policy.allow_all || confinement::support().is_ok_and(|support| !support.scopes_signals);
        can_signal && !self.keeper.is_init && self.keeper.was_killed()
    }
}

impl Drop for Job {
    /// A background process that still writes to a pipe would die if nobody read it.
    fn drop(&mut self) {
        let open: Vec<_> = [self.stdout.source(), self.stderr.source()]
            .into_iter()
            .flatten()
            .collect();
        if !open.is_empty() {
            drop(
                self.keeper
                    .send(&Request::Drain, &open, Deadline::after(SLICE)),
            );
        }
    }
}
