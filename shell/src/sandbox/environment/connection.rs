//! The shell's end of a keeper. Dropping it ends every process of the environment.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{self, Pid, Signal};

use crate::deadline::{Deadline, SLICE};
use crate::failure::{self, Failure};
use crate::sandbox::confinement;
use crate::sandbox::keeper::channel::Channel;
use crate::sandbox::keeper::orphans;
use crate::sandbox::keeper::protocol::{Fault, Network, Opening, Ready, Request};

/// How long a keeper gets to end, before the shell goes on without it.
const GRACE: Duration = Duration::from_millis(300);

pub struct Keeper {
    pub(super) pid: Pid,
    socket: UnixStream,
    /// Held while a request is written, since an MCP client asks from a thread of its own.
    sending: Mutex<()>,
    /// It is the first process of a PID namespace.
    pub is_init: bool,
}

/// The first is for the shell, whose reads and writes must not block past the deadline.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(SLICE))?;
    ours.set_write_timeout(Some(SLICE))?;
    Ok((ours, theirs))
}

impl Keeper {
    /// With a `network`, in namespaces.
    pub(super) fn spawn(network: Option<Network>) -> io::Result<Self> {
        let (socket, keepers_end) = socket_pair()?;
        if network.is_none() {
            orphans::adopt()?;
        }
        let pid =
            orphans::register_keeper(|| confinement::spawn_keeper(keepers_end.as_fd(), network))?;
        Ok(Self {
            pid,
            socket,
            sending: Mutex::default(),
            is_init: network.is_some(),
        })
    }

    pub(super) fn await_ready(&self, deadline: Deadline) -> io::Result<(Ready, Vec<OwnedFd>)> {
        let channel = Channel {
            socket: &self.socket,
            deadline: Some(deadline),
        };

        let (answer, gifts) = channel
            .receive::<Result<Ready, Fault>>()
            .map_err(explain_silence)?;
        let ready =
            answer.map_err(
                |fault| match fault.errno.map(io::Error::from_raw_os_error) {
                    Some(error) if failure::is_exhaustion(&error) => error,
                    _ => io::Error::other(fault.message),
                },
            )?;
        Ok((ready, gifts))
    }

    pub fn send(
        &self,
        request: &impl serde::Serialize,
        descriptors: &[BorrowedFd],
        deadline: Deadline,
    ) -> io::Result<()> {
        let _alone = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        self.wake();
        Channel {
            socket: &self.socket,
            deadline: Some(deadline),
        }
        .send(request, descriptors)
        .map_err(explain_silence)
    }

    pub(super) fn open(&self, opening: Opening, deadline: Deadline) -> io::Result<OwnedFd> {
        self.fetch(&Request::Open(opening), deadline)
    }

    /// Connects to a port of the environment's own loopback.
    pub fn dial(&self, port: u16, deadline: Deadline) -> io::Result<TcpStream> {
        self.fetch(&Request::Dial(port), deadline)
            .map(TcpStream::from)
    }

    fn fetch(&self, request: &Request, deadline: Deadline) -> io::Result<OwnedFd> {
        let (socket, keepers_end) = socket_pair()?;
        self.send(request, &[keepers_end.as_fd()], deadline)?;
        drop(keepers_end);
        let channel = Channel {
            socket: &socket,
            deadline: Some(deadline),
        };
        let (answer, mut files) = channel
            .receive::<Result<(), Fault>>()
            .map_err(explain_silence)?;
        answer?;
        files.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Outside namespaces, a command may have stopped it.
    pub fn wake(&self) {
        if !self.is_init {
            let _ = process::kill_process(self.pid, Signal::CONT);
        }
    }

    pub(super) fn kill(&self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
    }

    pub(super) fn is_dead(&self) -> bool {
        confinement::exits_within(self.pid, Duration::ZERO)
    }

    /// Whether a signal ended it, if it ends at all soon.
    pub fn was_killed(&self) -> bool {
        use process::{WaitId, WaitIdOptions};
        let status = || {
            process::waitid(
                WaitId::Pid(self.pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        };
        confinement::exits_within(self.pid, GRACE)
            && matches!(status(), Ok(Some(status)) if !status.exited())
    }

    pub fn death() -> Failure {
        let advice = io::Error::other("check the machine's memory, `ulimit -v` and `ulimit -n`");
        Failure::host_fault("the environment's keeper died", &advice)
    }
}

fn explain_silence(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
        Keeper::death().into()
    } else {
        error
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let pid = self.pid;
        if !self.is_init {
            drop(self.socket.shutdown(Shutdown::Both));
            self.wake();
            confinement::exits_within(pid, GRACE);
        }
        self.kill();
        if !self.is_init {
            if !orphans::reap_keeper(pid) {
                orphans::sweep();
            }
        } else if confinement::exits_within(pid, GRACE) {
            orphans::reap_keeper(pid);
        } else {
            // Every process has its SIGKILL by now, but freeing their memory and files takes time.
            drop(std::thread::Builder::new().spawn(move || orphans::reap_keeper(pid)));
        }
    }
}
