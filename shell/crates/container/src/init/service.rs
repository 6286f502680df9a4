//! A container's own program, which no command waits for, and which may be started again when it ends.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::processes::{self, Process};
use crate::protocol::{LOG_FILE, Restart, SHELL_PORT, Service, ServiceState, Status};
use crate::quotas::Quota;
use crate::restricted_thread::RestrictedThread;

/// As in Docker, the pause doubles, and begins anew after a run that has lasted.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LASTING_RUN: Duration = Duration::from_secs(10);

pub struct Served {
    pub service: Service,
    /// It keeps the user that it began with, whoever acts later.
    pub thread: Option<RestrictedThread>,
    pub leader: Option<Pid>,
    pub ended_for: Option<Quota>,
    /// When it is to start next.
    pub due: Option<Instant>,
    started: Instant,
    pause: Duration,
    /// The far end of an input that never ends.
    input: Option<PipeWriter>,
    state: ServiceState,
}

impl Served {
    pub fn new(service: Service, thread: Option<RestrictedThread>) -> Self {
        Self {
            service,
            thread,
            leader: None,
            ended_for: None,
            due: Some(Instant::now()),
            started: Instant::now(),
            pause: FIRST_PAUSE,
            input: None,
            state: ServiceState::default(),
        }
    }

    /// Notes that it starts, and gives its input and its output.
    pub fn begin(&mut self) -> io::Result<(Option<OwnedFd>, [OwnedFd; 2])> {
        (self.due, self.started) = (None, Instant::now());
        let (stdin, input) = self
            .service
            .has_open_input
            .then(io::pipe)
            .transpose()?
            .unzip();
        self.input = input;
        let log = OwnedFd::from(File::options().write(true).open(LOG_FILE)?);
        Ok((stdin.map(OwnedFd::from), [log.try_clone()?, log]))
    }

    pub fn note_end(&mut self, status: Status) {
        if self.service.is_sidecar {
            processes::end_all();
        }
        let is_due = match (self.service.restart, &status) {
            (_, Status::NotStarted(_)) | (Restart::Never, _) => false,
            (Restart::OnFailure(_), Status::Exited(0)) => false,
            (Restart::OnFailure(most), _) => self.state.restarts < most,
            (Restart::Always, _) => true,
        };
        if self.started.elapsed() >= LASTING_RUN {
            self.pause = FIRST_PAUSE;
        }
        (self.leader, self.due) = (None, is_due.then(|| Instant::now() + self.pause));
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.state.restarts += u32::from(is_due);
        (self.state.has_ended, self.state.last_end) = (!is_due, Some(status));
    }

    /// With `needs_port`, it is not at rest until something listens.
    pub fn state(&self, needs_port: bool) -> ServiceState {
        let is_leader = |it: &Process| Some(it.pid) == self.leader && !it.is_zombie;
        let all = processes::descendants();
        ServiceState {
            is_running: self.leader.is_some(),
            is_at_rest: all.iter().any(is_leader)
                && !all.iter().any(is_busy)
                && (!needs_port || has_listener()),
            ..self.state.clone()
        }
    }
}

fn is_busy(process: &Process) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid));
    threads.into_iter().flatten().flatten().any(|thread| {
        let stat = fs::read(thread.path().join("stat")).unwrap_or_default();
        let state = stat.rsplit(|byte| *byte == b')').next();
        matches!(state, Some([b' ', b'R' | b'D', ..]))
    })
}

/// Whether anything listens for other containers. A database that is setting itself up may listen on
/// its loopback alone. The kernel lists the listeners first.
fn has_listener() -> bool {
    const IPV6_LOOPBACK: &str = "00000000000000000000000001000000";
    let is_open = |row: String| {
        let (address, port) = row.split_whitespace().nth(1)?.split_once(':')?;
        let is_loopback = address.ends_with("00007F") || address == IPV6_LOOPBACK;
        Some(!is_loopback && u16::from_str_radix(port, 16) != Ok(SHELL_PORT))
    };
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .flat_map(File::open)
        .any(|table| {
            let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
            let mut listeners = rows.take_while(|row| row.split_whitespace().nth(3) == Some("0A"));
            listeners.any(|row| is_open(row) == Some(true))
        })
}
