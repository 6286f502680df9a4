//! The keeper: our own binary in a hidden mode, one for each environment. It confines itself,
//! starts the commands, holds them to their quotas, and ends them all when the shell hangs up,
//! even by dying. Its stdin is a socket to the shell.

mod any_path;
pub mod channel;
pub mod deputy;
mod jobs;
mod memory;
pub mod orphans;
pub mod processes;
pub mod protocol;
mod shell_state;
mod watchdog;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use self::channel::Channel;
use self::deputy::{Begun, Phases, as_commands_would};
use self::jobs::Jobs;
pub use self::jobs::Launch;
use self::protocol::{Fault, Opening, Phase, Plan, Purpose, Ready, Request};
use super::confinement;

pub const KEEPER_MODE: &str = "--keep-an-environment";
/// Past this, or half of the limit on descriptors, the oldest is closed.
const MAX_DRAINED_PIPES: u64 = 8192;
/// Loopback answers at once, unless the listener is jammed, and the keeper has other work.
const DIAL_PATIENCE: Duration = Duration::from_millis(500);
const NO_OTHER_USERS: &str = "the checks act as another user, and here an image has only one; run nexus as root to give it a range of ids";

pub fn keep() -> ExitCode {
    let socket = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from);
    let Err(ending) = socket.and_then(|socket| {
        serve(&Channel {
            socket: &socket,
            deadline: None,
        })
    });
    orphans::end_all_children();
    match ending.kind() {
        io::ErrorKind::UnexpectedEof => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn serve(shell: &Channel) -> io::Result<std::convert::Infallible> {
    let (plan, _) = shell.receive()?;
    let mut keeper = match Keeper::set_up(&plan) {
        Ok((keeper, ready, gifts)) => {
            let gifts: Vec<_> = gifts.iter().map(AsFd::as_fd).collect();
            shell.send(&Ok::<_, Fault>(ready), &gifts)?;
            keeper
        }
        Err(error) => {
            shell.send(&Err::<Ready, _>(Fault::from(error)), &[])?;
            return Err(io::ErrorKind::Unsupported.into());
        }
    };
    loop {
        keeper.turn(shell)?;
    }
}

struct Keeper {
    jobs: Jobs,
    /// Readable once a child has ended.
    bell: UnixStream,
    drained: VecDeque<OwnedFd>,
    /// `None` where all phases have the same rights.
    phases: Option<Phases>,
    impersonation: Option<OwnedFd>,
}

impl Keeper {
    fn set_up(plan: &Plan) -> anyhow::Result<(Self, Ready, Vec<OwnedFd>)> {
        // Out of the harness's process group, whose SIGKILL would leave nobody to clean up; and
        // away from its terminal.
        rustix::process::setsid()?;
        orphans::adopt()?;
        let (bell, ringer) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, ringer)?;
        let confinement::Entered {
            deputy,
            phases,
            ready,
            gifts,
            disk,
        } = confinement::enter(plan)?;
        let jobs = Jobs::new(plan, deputy, disk)?;
        Ok((
            Self {
                jobs,
                bell,
                drained: VecDeque::new(),
                phases,
                impersonation: None,
            },
            ready,
            gifts,
        ))
    }

    /// Waits for something to happen, and deals with it.
    fn turn(&mut self, shell: &Channel) -> io::Result<()> {
        let own = [shell.socket.as_fd(), self.bell.as_fd()];
        let sources = own
            .into_iter()
            .chain(self.impersonation.as_ref().map(AsFd::as_fd))
            .chain(self.drained.iter().map(AsFd::as_fd))
            .chain(self.jobs.sockets());
        let mut readable = wait_for(sources, self.jobs.time_until_watch())?.into_iter();
        let mut next_is_readable = || readable.next() == Some(true);
        let (has_request, has_rung) = (next_is_readable(), next_is_readable());
        let impersonation = self.impersonation.take_if(|_| next_is_readable());
        self.drained
            .retain(|pipe| !next_is_readable() || discard_from(pipe));
        // First, so that the next command finds nothing of one that timed out.
        self.jobs.end_abandoned(next_is_readable);
        if impersonation.is_some() {
            self.jobs.annul_all(NO_OTHER_USERS);
        }
        if has_rung {
            drop((&self.bell).read(&mut [0; 512]));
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
            (Request::Dial(port), descriptors) => {
                let dialled = as_commands_would(self.jobs.deputy.as_ref(), move || dial(port));
                hand_over(dialled, descriptors)?;
            }
            (Request::Enter(phase), _) => match self.enter(&phase) {
                Ok(folders) => {
                    let folders: Vec<_> = folders.iter().map(AsFd::as_fd).collect();
                    shell.send(&Ok::<_, Fault>(Ready::default()), &folders)?;
                }
                Err(error) => shell.send(&Err::<Ready, _>(Fault::from(error)), &[])?,
            },
        }
        Ok(())
    }

    fn open(&self, opening: Opening) -> io::Result<OwnedFd> {
        let deputy = match opening.purpose {
            Purpose::Upload => None,
            _ => self.jobs.deputy.as_ref(),
        };
        as_commands_would(deputy, move || {
            opening.destination()?;
            confinement::open(&opening.path, opening.purpose)
        })
    }

    fn enter(&mut self, phase: &Phase) -> anyhow::Result<Vec<OwnedFd>> {
        self.jobs.begin_phase(phase.is_checking);
        let Some(begin) = &mut self.phases else {
            return Ok(Vec::new());
        };
        let Begun {
            deputy,
            folders,
            impersonation,
        } = begin(phase).or_else(|_| {
            // The agent's processes may fill the quota, or keep moving what is to be mounted on.
            processes::clear_all();
            begin(phase)
        })?;
        (self.jobs.deputy, self.impersonation) = (Some(deputy), impersonation);
        Ok(folders)
    }
}

/// Answers on the socket that came with a request.
fn hand_over(opened: io::Result<OwnedFd>, descriptors: Vec<OwnedFd>) -> io::Result<()> {
    let [socket] = descriptors.try_into().map_err(|_| Errno::BADMSG)?;
    let asker = Channel {
        socket: &socket.into(),
        deadline: None,
    };
    // The shell may just have given up on it.
    drop(match opened {
        Ok(file) => asker.send(&Ok::<_, Fault>(()), &[file.as_fd()]),
        Err(error) => asker.send(&Err::<(), _>(Fault::from(error)), &[]),
    });
    Ok(())
}

fn dial(port: u16) -> io::Result<OwnedFd> {
    let connect =
        |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), DIAL_PATIENCE);
    let stream = connect(Ipv4Addr::LOCALHOST.into());
    Ok(stream
        .or_else(|error| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| error))?
        .into())
}

/// Says of each source whether it is readable.
fn wait_for<'a>(
    sources: impl Iterator<Item = BorrowedFd<'a>>,
    patience: Option<Duration>,
) -> io::Result<Vec<bool>> {
    let mut sources: Vec<_> = sources
        .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
        .collect();
    let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, patience.as_ref()))?;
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
