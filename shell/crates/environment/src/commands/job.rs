//! The shell's end of one running command.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nexus_base::{Deadline, Failure, SLICE, SlowEffect};
use nexus_container::protocol::{Command, Fault, Report, Request, Status};
use nexus_container::{Quota, channel, confinement};
use nexus_grants::Grants;
use nexus_record::effects::commands::{CommandOutput, CommandStatus};

use super::capture::Capture;
use super::exhaustion;
use crate::connection::Init;
use crate::container::Container;

/// How long an init process gets to end a command, before the shell goes on without its word.
const GRACE: Duration = Duration::from_millis(100);

pub struct Job {
    init: Arc<Init>,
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
        init: Arc<Init>,
        command: Command,
        timeout: Duration,
        max_stream_bytes: u64,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let (socket, inits_end) = UnixStream::pair()?;
        let (stdout, out) = Capture::new(max_stream_bytes)?;
        let (stderr, err) = Capture::new(max_stream_bytes)?;
        init.send(
            &Request::Start(command),
            &[inits_end.as_fd(), out.as_fd(), err.as_fd()],
            deadline,
        )?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            init,
            socket,
            report: Vec::new(),
            stdout,
            stderr,
            started: Instant::now(),
            timeout,
            timed_out: false,
        })
    }

    /// Has its time run out now.
    pub fn stop(&mut self) {
        if !self.timed_out {
            (self.timed_out, self.timeout) = (true, self.started.elapsed());
            drop(self.socket.shutdown(Shutdown::Write));
            self.init.wake();
        }
    }

    pub fn finish(mut self, container: &Container) -> Result<CommandOutput, Failure> {
        let silently = |status| (status, Vec::new());
        let (status, notices) = match channel::decode::<Result<Report, Fault>>(&self.report) {
            Some(Ok(Report { status, notices })) => match status {
                Status::Exited(code) => (CommandStatus::Exited(code), notices),
                Status::NotStarted(cause) => (CommandStatus::NotStarted(cause), notices),
                Status::OverQuota(quota) => (CommandStatus::OverQuota(quota), notices),
            },
            // The run's own processes may have been at their quota for just that moment.
            Some(Err(fault))
                if fault.errno == Some(libc::EAGAIN)
                    && self.init.has_pid_namespace
                    && exhaustion::start_spare_threads().is_ok() =>
            {
                silently(CommandStatus::NotStarted(
                    container.spec().quota_name(Quota::Processes) + " was used up; try again",
                ))
            }
            Some(Err(fault)) => {
                return Err(Failure::host_fault("cannot start a command", &fault.into()));
            }
            None if self.timed_out => silently(CommandStatus::TimedOut),
            None if self.may_have_killed_init(&container.view().grants) => {
                silently(CommandStatus::Exited(128 + libc::SIGKILL))
            }
            None => return Err(Init::death()),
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

    fn may_have_killed_init(&self, grants: &Grants) -> bool {
        let can_signal =
            grants.allow_all || confinement::support().is_ok_and(|support| !support.scopes_signals);
        can_signal && !self.init.has_pid_namespace && self.init.was_killed()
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
                self.init
                    .send(&Request::Drain, &open, Deadline::after(SLICE)),
            );
        }
    }
}

impl SlowEffect for Job {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        let (socket, stdout) = (Some(self.socket.as_fd()), self.stdout.source());
        Vec::from_iter([socket, stdout, self.stderr.source()].into_iter().flatten())
    }

    fn time_left(&self) -> Duration {
        let limit = if self.timed_out {
            self.timeout.saturating_add(GRACE)
        } else {
            self.timeout
        };
        limit.saturating_sub(self.started.elapsed())
    }

    /// Takes in what has arrived, and says whether the command is over. That is when the init process
    /// says so, not when its output ends: a background child may hold the pipes open.
    fn advance(&mut self) -> bool {
        self.stdout.read_some();
        self.stderr.read_some();
        if !matches!(self.socket.read_to_end(&mut self.report), Err(error) if error.kind() == io::ErrorKind::WouldBlock)
        {
            return true;
        }
        if self.time_left().is_zero() {
            self.stop();
        }
        self.time_left().is_zero()
    }
}
