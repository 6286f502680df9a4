//! The shell's end of an init process. Dropping it ends every process of the environment.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, SocketAddrV4, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use cap_std::fs::Dir;
use nexus_base::{Deadline, Failure, SLICE, failure, lock, log};
use nexus_container::channel::Channel;
use nexus_container::protocol::{Descriptor, Fault, Opening, Purpose, Ready, Request, User};
use nexus_container::{confinement, orphans};
use rustix::process::{self, Pid, Signal};
use serde::de::DeserializeOwned;

/// How long an init process gets to end, before the shell goes on without it.
const GRACE: Duration = Duration::from_millis(300);

pub struct Init {
    pub(super) pid: Pid,
    socket: UnixStream,
    /// A lock that is held while a request is written, since an MCP client asks from another thread.
    sending: Mutex<()>,
    /// Whether it is the first process of a PID namespace.
    pub has_pid_namespace: bool,
}

/// The first is for the shell, whose reads and writes must not block past the deadline.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(SLICE))?;
    ours.set_write_timeout(Some(SLICE))?;
    Ok((ours, theirs))
}

impl Init {
    /// Starts one, in namespaces if it has a `user`, and in the network of the one `beside`.
    pub(super) fn spawn(user: Option<&User>, beside: Option<&Self>) -> io::Result<Self> {
        let (socket, inits_end) = socket_pair()?;
        if user.is_none() {
            orphans::adopt()?;
        }
        let log = log::relay_of_container()?;
        let log = log.as_ref().map(AsFd::as_fd);
        let spawn =
            || confinement::spawn_init(inits_end.as_fd(), user, beside.map(|it| it.pid), log);
        let pid = orphans::register_init(spawn)?;
        tracing::debug!(
            pid = pid.as_raw_pid(),
            in_namespaces = user.is_some(),
            "started an init process"
        );
        Ok(Self {
            pid,
            socket,
            sending: Mutex::default(),
            has_pid_namespace: user.is_some(),
        })
    }

    /// Sends a plan or a phase, and awaits its beginning. Gives whether commands have Unix sockets,
    /// and the descriptors.
    pub(super) fn begin(
        &self,
        what: &impl serde::Serialize,
        deadline: Deadline,
    ) -> io::Result<(bool, BTreeMap<Descriptor, OwnedFd>)> {
        self.send(what, &[], deadline)?;
        let (answer, files) = with_channel(&self.socket, deadline, |channel| {
            channel.receive::<Result<Ready, Fault>>()
        })?;
        let ready =
            answer.map_err(
                |fault| match fault.errno.map(io::Error::from_raw_os_error) {
                    Some(error) if failure::is_exhaustion(&error) => error,
                    _ => io::Error::other(fault.message),
                },
            )?;
        Ok((
            ready.has_unix_sockets,
            ready.descriptors.into_iter().zip(files).collect(),
        ))
    }

    /// Opens any folder of the namespaces.
    pub(super) fn open_folder(
        &self,
        path: &Path,
        purpose: Purpose,
        deadline: Deadline,
    ) -> io::Result<Dir> {
        let opening = Opening {
            path: path.to_owned(),
            purpose,
            within: vec!["/".into()],
        };
        self.open(opening, deadline).map(Dir::from)
    }

    pub fn send(
        &self,
        request: &impl serde::Serialize,
        descriptors: &[BorrowedFd],
        deadline: Deadline,
    ) -> io::Result<()> {
        let _alone = lock(&self.sending);
        self.wake();
        with_channel(&self.socket, deadline, |channel| {
            channel.send(request, descriptors)
        })
    }

    pub(super) fn open(&self, opening: Opening, deadline: Deadline) -> io::Result<OwnedFd> {
        self.fetch(&Request::Open(opening), deadline)
    }

    /// Connects to a server as the container would.
    pub fn dial(&self, server: SocketAddrV4, deadline: Deadline) -> io::Result<TcpStream> {
        self.fetch(&Request::Dial(server), deadline)
            .map(TcpStream::from)
    }

    pub(super) fn fetch(&self, request: &Request, deadline: Deadline) -> io::Result<OwnedFd> {
        let ((), mut files) = self.ask(request, deadline)?;
        files.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Makes a request that is answered on a socket of its own.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        deadline: Deadline,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let (socket, inits_end) = socket_pair()?;
        self.send(request, &[inits_end.as_fd()], deadline)?;
        drop(inits_end);
        let (answer, files) = with_channel(&socket, deadline, |channel| {
            channel.receive::<Result<T, Fault>>()
        })?;
        Ok((answer?, files))
    }

    /// Outside namespaces, a command may have stopped it.
    pub fn wake(&self) {
        if !self.has_pid_namespace {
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
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = || process::waitid(WaitId::Pid(self.pid), options);
        confinement::exits_within(self.pid, GRACE)
            && matches!(status(), Ok(Some(status)) if !status.exited())
    }

    pub fn death() -> Failure {
        let advice = io::Error::other("check the machine's memory, `ulimit -v` and `ulimit -n`");
        Failure::host_fault("the environment's init process died", &advice)
    }
}

/// Talks until the deadline at most. If the other end has gone, that is a fault of the machine.
fn with_channel<T>(
    socket: &UnixStream,
    deadline: Deadline,
    talk: impl FnOnce(Channel) -> io::Result<T>,
) -> io::Result<T> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let keep_waiting = &|| Ok(deadline.check()?);
    talk(Channel {
        socket,
        keep_waiting,
    })
    .map_err(|error| match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => Init::death().into(),
        _ => error,
    })
}

impl Drop for Init {
    fn drop(&mut self) {
        let pid = self.pid;
        if !self.has_pid_namespace {
            drop(self.socket.shutdown(Shutdown::Both));
            self.wake();
            confinement::exits_within(pid, GRACE);
        }
        self.kill();
        if !self.has_pid_namespace {
            if !orphans::reap_init(pid) {
                orphans::sweep();
            }
        } else if confinement::exits_within(pid, GRACE) {
            orphans::reap_init(pid);
        } else {
            // Every process has its SIGKILL by now, but freeing their memory and files takes time.
            drop(std::thread::Builder::new().spawn(move || orphans::reap_init(pid)));
        }
    }
}
