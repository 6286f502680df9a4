//! The init process: our own binary in a hidden mode, one for each container. It confines itself,
//! starts the commands, holds them to their quotas, and ends them all when the shell hangs up,
//! even by dying. Its stdin is a socket to the shell.

mod jobs;
mod log;
mod memory;
mod program;
mod service;
mod shell_state;
mod watchdog;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use tracing::debug;

use self::jobs::Jobs;
use self::log::Log;
use crate::channel::Channel;
use crate::confined::{PhaseStart, PhaseStarter};
use crate::protocol::{Descriptor, Fake, Fault, Opening, Phase, Plan, Purpose, Ready, Request};
use crate::restricted_thread::as_commands_would;
use crate::{confinement, orphans, processes};

/// Past this, or half of the limit on descriptors, the oldest is closed.
const MAX_DRAINED_PIPES: u64 = 8192;
/// A server of the trial answers at once, unless the listener is jammed, and the init process has other work.
const DIAL_TIMEOUT: Duration = Duration::from_millis(500);

/// The whole life of the init process.
pub fn main() -> ExitCode {
    let socket = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from);
    let Err(ending) = socket.and_then(|socket| serve(&Channel::blocking(&socket)));

    orphans::end_all_children();
    match ending.kind() {
        io::ErrorKind::UnexpectedEof => ExitCode::SUCCESS,
        _ => {
            debug!("the connection to the shell failed: {ending}");
            ExitCode::FAILURE
        }
    }
}

fn serve(shell: &Channel) -> io::Result<std::convert::Infallible> {
    let (plan, _) = shell.receive()?;
    let mut init = match Init::set_up(&plan, shell) {
        Ok(init) => init,
        Err(error) => return refuse(shell, error).and(Err(io::ErrorKind::Unsupported.into())),
    };
    loop {
        init.turn(shell)?;
    }
}

fn say_ready(
    shell: &Channel,
    has_unix_sockets: bool,
    named: Vec<(Descriptor, OwnedFd)>,
) -> io::Result<()> {
    let (descriptors, files): (_, Vec<_>) = named.into_iter().unzip();
    let ready = Ready {
        has_unix_sockets,
        descriptors,
    };
    shell.send(
        &Ok::<_, Fault>(ready),
        &Vec::from_iter(files.iter().map(AsFd::as_fd)),
    )
}

fn refuse(shell: &Channel, error: anyhow::Error) -> io::Result<()> {
    debug!("cannot begin: {error:#}");
    shell.send(&Err::<Ready, _>(Fault::from(error)), &[])
}

struct Init {
    jobs: Jobs,
    /// Readable once a child has ended.
    waker: UnixStream,
    drained: VecDeque<OwnedFd>,
    /// What begins a phase, or `None` where all phases have the same rights.
    phases: Option<PhaseStarter>,
    log: Option<Log>,
    fakes: Vec<mpsc::Receiver<Fake>>,
}

impl Init {
    fn set_up(plan: &Plan, shell: &Channel) -> anyhow::Result<Self> {
        // Out of the harness's process group, whose SIGKILL would leave nobody to clean up; and
        // away from its terminal.
        rustix::process::setsid()?;
        orphans::adopt()?;
        let (waker, wake_end) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, wake_end)?;
        let confined = confinement::enter(plan)?;
        let jobs = Jobs::new(plan, confined.thread, confined.disk)?;
        say_ready(shell, confined.has_unix_sockets, confined.descriptors)?;
        Ok(Self {
            jobs,
            waker,
            drained: VecDeque::new(),
            phases: confined.phases,
            log: confined.log.map(Log::new),
            fakes: confined.fakes,
        })
    }

    /// Waits for something to happen, and deals with it.
    fn turn(&mut self, shell: &Channel) -> io::Result<()> {
        let own = [shell.socket.as_fd(), self.waker.as_fd()];
        let sources = own
            .into_iter()
            .chain(self.log.as_ref().map(|log| log.pipe.as_fd()))
            .chain(self.drained.iter().map(AsFd::as_fd))
            .chain(self.jobs.sockets());
        let mut readable = wait_for(sources, self.jobs.time_until_watch())?.into_iter();
        let mut next_is_readable = || readable.next() == Some(true);
        let (has_request, has_ended_child) = (next_is_readable(), next_is_readable());
        if let Some(log) = &mut self.log
            && next_is_readable()
        {
            log.read_some();
        }
        self.drained
            .retain(|pipe| !next_is_readable() || discard_from(pipe));
        // First, so that the next command finds nothing of one that timed out.
        self.jobs.end_abandoned(next_is_readable);
        if has_ended_child {
            drop((&self.waker).read(&mut [0; 512]));
            self.jobs.reap();
        }
        self.jobs.watch();
        if has_request {
            self.obey(shell)
        } else {
            Ok(())
        }
    }

    fn obey(&mut self, shell: &Channel) -> io::Result<()> {
        match shell.receive()? {
            (Request::Start(command), mut descriptors) => {
                let stdin = descriptors.split_off(descriptors.len().min(3)).pop();
                let [socket, stdout, stderr] = descriptors.try_into().map_err(|_| Errno::BADMSG)?;
                self.jobs
                    .start(command, socket.into(), stdin, [stdout, stderr]);
            }
            (Request::Drain, pipes) => {
                self.drained.extend(pipes);
                let room = getrlimit(Resource::Nofile)
                    .current
                    .map_or(u64::MAX, |limit| limit / 2)
                    .min(MAX_DRAINED_PIPES);
                self.drained
                    .drain(..self.drained.len().saturating_sub(room as usize));
            }
            (Request::Open(opening), descriptors) => hand_over(self.open(opening), descriptors)?,
            (Request::Dial(server), descriptors) => {
                let dialled = as_commands_would(self.jobs.thread.as_ref(), move || dial(server));
                hand_over(dialled, descriptors)?;
            }
            (Request::Listen(address), descriptors) => hand_over(listen(address), descriptors)?,
            (Request::Enter(phase), _) => match self.enter(&phase) {
                Ok(folders) => say_ready(shell, false, folders)?,
                Err(error) => refuse(shell, error)?,
            },
            (Request::Serve(service), _) => self.jobs.serve(service),
            (Request::ReadService { needs_port }, descriptors) => {
                let state = self.jobs.served.as_ref().map(|it| it.state(needs_port));
                answer(Ok(state.unwrap_or_default()), &[], descriptors)?;
            }
            (Request::IsOverPolledQuota, descriptors) => {
                answer(Ok(self.jobs.is_over_polled_quota()), &[], descriptors)?
            }
            (Request::HasProcesses, descriptors) => {
                self.jobs.reap();
                answer(Ok(self.jobs.has_children), &[], descriptors)?;
            }
            (Request::Halt, descriptors) => {
                self.jobs.halt();
                answer(Ok(()), &[], descriptors)?;
            }
            (Request::TakeFakes, descriptors) => {
                let fakes = Vec::from_iter(self.fakes.iter().flat_map(mpsc::Receiver::try_iter));
                answer(Ok(fakes), &[], descriptors)?;
            }
            (Request::ReadLog, descriptors) => {
                let text = self.log.as_mut().map(Log::text).unwrap_or_default();
                answer(Ok(text), &[], descriptors)?;
            }
        }
        Ok(())
    }

    fn open(&self, opening: Opening) -> io::Result<OwnedFd> {
        if opening.purpose == Purpose::Write && self.jobs.is_over_polled_quota() {
            return Err(Errno::NOSPC.into());
        }
        let thread = match opening.purpose {
            Purpose::Upload | Purpose::Download => None,
            _ => self.jobs.thread.as_ref(),
        };
        as_commands_would(thread, move || {
            opening.destination()?;
            confinement::open(&opening.path, opening.purpose)
        })
    }

    fn enter(&mut self, phase: &Phase) -> anyhow::Result<Vec<(Descriptor, OwnedFd)>> {
        debug!(uid = phase.user.uid, phase.is_checking, "beginning a phase");
        self.jobs.begin_phase(phase.is_checking);
        let Some(begin) = &mut self.phases else {
            return Ok(Vec::new());
        };
        let PhaseStart { thread, folders } = begin(phase).or_else(|_| {
            // The agent's processes may fill the quota, or keep moving what is to be mounted on.
            processes::clear_all();
            begin(phase)
        })?;
        self.jobs.thread = Some(thread);
        Ok(folders)
    }
}

fn hand_over(opened: io::Result<OwnedFd>, descriptors: Vec<OwnedFd>) -> io::Result<()> {
    match opened {
        Ok(file) => answer(Ok(()), &[file.as_fd()], descriptors),
        Err(error) => answer::<()>(Err(error.into()), &[], descriptors),
    }
}

/// Answers on the socket that came with a request.
fn answer<T: Serialize>(
    result: Result<T, Fault>,
    files: &[BorrowedFd],
    descriptors: Vec<OwnedFd>,
) -> io::Result<()> {
    let [socket] = descriptors.try_into().map_err(|_| Errno::BADMSG)?;
    // The shell may just have given up on it.
    drop(Channel::blocking(&socket.into()).send(&result, files));
    Ok(())
}

/// A server on loopback may listen on either of its addresses.
fn dial(server: SocketAddrV4) -> io::Result<OwnedFd> {
    let connect = |address: IpAddr| {
        TcpStream::connect_timeout(&(address, server.port()).into(), DIAL_TIMEOUT)
    };
    match connect((*server.ip()).into()) {
        Err(error) if server.ip().is_loopback() => {
            connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| error)
        }
        stream => stream,
    }
    .map(OwnedFd::from)
}

fn listen(address: SocketAddrV4) -> io::Result<OwnedFd> {
    let listener =
        TcpListener::bind(&[address, SocketAddrV4::new(*address.ip(), 0)].map(SocketAddr::V4)[..])?;
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener.into())
}

/// Says of each source whether it is readable.
fn wait_for<'a>(
    sources: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> io::Result<Vec<bool>> {
    let mut sources: Vec<_> = sources
        .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
        .collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout.as_ref()))?;
    Ok(sources
        .iter()
        .map(|source| !source.revents().is_empty())
        .collect())
}

/// Says whether the pipe is still open.
fn discard_from(pipe: &OwnedFd) -> bool {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 64 << 10];
    match rustix::io::read(pipe, &mut buffer) {
        Ok((read, _)) => !read.is_empty(),
        Err(error) => matches!(error, Errno::AGAIN | Errno::INTR),
    }
}
