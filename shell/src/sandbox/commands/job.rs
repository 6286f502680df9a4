//! The shell's end of one running command.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use super::capture::Capture;
use super::spec::{KeeperReport, Spec};
use super::{KEEPER_MODE, confinement, orphans};
use crate::effects::commands::{CommandOutput, CommandStatus};
use crate::failure::Failure;
use crate::sandbox::Policy;

/// How long a keeper gets to clean up, before the shell does it instead.
const GRACE: Duration = Duration::from_millis(50);

pub struct Job {
    keeper: Child,
    /// Carries the spec in and the report out. Closing it ends the command.
    socket: UnixStream,
    report: Vec<u8>,
    stdout: Capture,
    stderr: Capture,
    started: Instant,
    timeout: Duration,
    hung_up: Option<Instant>,
    reaped: bool,
}

impl Job {
    pub fn start(spec: &Spec, timeout: Duration) -> io::Result<Self> {
        let (mut socket, keepers_end) = UnixStream::pair()?;
        let ((stdout, out), (stderr, err)) = (Capture::new()?, Capture::new()?);
        let message = serde_json::to_string(spec)? + "\n";
        // This path still works after the binary is replaced or removed.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut keeper = Command::new(program);
        keeper
            .arg0("nexus")
            .arg(KEEPER_MODE)
            .env_clear()
            .stdin(OwnedFd::from(keepers_end))
            .stdout(out)
            .stderr(err);
        let keeper = orphans::spawn_keeper(keeper)?;
        let sent = socket
            .write_all(message.as_bytes())
            .and_then(|()| socket.set_nonblocking(true));
        let job = Self {
            keeper,
            socket,
            report: Vec::new(),
            stdout,
            stderr,
            started: Instant::now(),
            timeout,
            hung_up: None,
            reaped: false,
        };
        sent.map(|()| job)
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
        self.timeout.saturating_sub(self.started.elapsed())
    }

    /// Takes in what has arrived, and says whether the command is over. That is when its keeper
    /// leaves, not when its output ends: a background child may hold the pipes open.
    pub fn advance(&mut self) -> bool {
        self.stdout.read_some();
        self.stderr.read_some();
        let keeper_left = !matches!(self.socket.read_to_end(&mut self.report), Err(error) if error.kind() == io::ErrorKind::WouldBlock);
        if !keeper_left && self.time_left().is_zero() {
            self.hang_up();
        }
        keeper_left || self.hung_up.is_some()
    }

    pub fn hang_up(&mut self) {
        drop(self.socket.shutdown(Shutdown::Write));
        self.hung_up.get_or_insert_with(Instant::now);
    }

    pub fn finish(mut self, policy: &Policy) -> Result<CommandOutput, Failure> {
        let timed_out = self.hung_up.is_some();
        self.reap();
        let status = match serde_json::from_slice::<KeeperReport>(&self.report) {
            Ok(Err(fault)) => return Err(fault),
            _ if timed_out => CommandStatus::TimedOut,
            Ok(Ok(status)) => status,
            Err(_) => self.explain_silence(policy)?,
        };
        Ok(CommandOutput {
            stdout: self.stdout.drain(),
            stderr: self.stderr.drain(),
            status,
        })
    }

    /// The keeper left with no report. Unless the command could have killed it, the machine did.
    fn explain_silence(&mut self, policy: &Policy) -> Result<CommandStatus, Failure> {
        let status = self.keeper.wait().unwrap_or_default();
        let can_signal =
            policy.allow_all || confinement::support().is_ok_and(|support| !support.scopes_signals);
        if can_signal && status.signal().is_some() {
            return Ok(CommandStatus::Exited(128 + libc::SIGKILL));
        }
        let cause = format!("{status}; check the machine's memory, `ulimit -v` and `ulimit -n`");
        Err(Failure::host_fault(
            "a command's keeper died",
            &io::Error::other(cause),
        ))
    }

    /// On return, no process of this command is left.
    fn reap(&mut self) {
        if std::mem::replace(&mut self.reaped, true) {
            return;
        }
        self.hang_up();
        let patience = self
            .hung_up
            .map_or(GRACE, |at| GRACE.saturating_sub(at.elapsed()))
            .max(Duration::from_millis(1));
        drop(
            self.socket
                .set_nonblocking(false)
                .and_then(|()| self.socket.set_read_timeout(Some(patience))),
        );
        drop(self.socket.read_to_end(&mut self.report));
        orphans::reap_keeper(&mut self.keeper, !self.report.is_empty());
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.reap();
    }
}
