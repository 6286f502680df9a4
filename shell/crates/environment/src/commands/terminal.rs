//! Runs a command for a person, joined to this process's own streams. It never gets those themselves:
//! it has pipes, or a terminal of the container's own.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nexus_base::{Deadline, SLICE, variable};
use nexus_container::channel;
use nexus_container::protocol::{Command, Fault, Program, Purpose, Report, Request, Status};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, OptionalActions, Termios};

use super::capture::{MAX_DRAIN_READS, output_pipe};
use crate::connection::Init;
use crate::container::Container;
use crate::variables::variables;

/// The command's ends of its three streams, and ours.
struct Streams {
    theirs: [OwnedFd; 3],
    input: File,
    outputs: Vec<(File, Box<dyn Write>)>,
}

/// Runs it to its end. It gets a terminal if our input and our output both are one.
pub fn attach(container: &mut Container, words: &[String]) -> io::Result<Status> {
    let forever = Deadline::after(Duration::MAX);
    let init = container.init(forever)?;
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let folder = match container.namespaces() {
        Some(_) => container.workdir(),
        None => container.blueprint.host_workspace(),
    };
    let mut command = Command {
        program: Program::Words(words.to_vec()),
        persistent: false,
        folder,
        variables: variables(container, false, &container.view().grants.secrets()),
    };
    let kind = variable("TERM").filter(|_| has_terminal);
    command
        .variables
        .extend(kind.map(|it| ("TERM".to_owned(), it)));
    let Streams {
        theirs: [stdin, stdout, stderr],
        mut input,
        mut outputs,
    } = if has_terminal {
        terminal(container)?
    } else {
        pipes()?
    };
    let (mut socket, inits_end) = UnixStream::pair()?;
    let theirs = [inits_end.into(), stdout, stderr, stdin];
    init.send(
        &Request::Start(command),
        &theirs.each_ref().map(AsFd::as_fd),
        forever,
    )?;
    drop(theirs);

    let _raw = has_terminal.then(RawMode::enter).transpose()?;
    std::thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut input))?;
    while !is_readable(&socket) {
        forever.check()?;
        if let ([(terminal, _)], true) = (&outputs[..], has_terminal) {
            copy_size(terminal)?;
        }
        let sources = outputs.iter().map(|(source, _)| source.as_fd());
        let sources = sources.chain([socket.as_fd()]);
        let mut sources =
            Vec::from_iter(sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        let _ = rustix::event::poll(&mut sources, Timespec::try_from(SLICE).ok().as_ref());
        outputs.retain_mut(|(source, sink)| pass_on(source, sink).is_ok());
    }
    for (source, sink) in &mut outputs {
        (0..MAX_DRAIN_READS).find(|_| !matches!(pass_on(source, sink), Ok(true)));
    }
    let mut report = Vec::new();
    socket.read_to_end(&mut report)?;
    let report = channel::decode::<Result<Report, Fault>>(&report);
    Ok(report.ok_or_else(Init::death)??.status)
}

fn is_readable(source: impl AsFd) -> bool {
    let now = Timespec::default();
    rustix::event::poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&now)) == Ok(1)
}

/// Says whether there was anything to pass on. An error means that the stream has ended.
fn pass_on(mut source: &File, sink: &mut dyn Write) -> io::Result<bool> {
    let mut buffer = [0; 64 << 10];
    if !is_readable(source) {
        return Ok(false);
    }
    match source.read(&mut buffer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => sink
            .write_all(&buffer[..count])
            .and_then(|()| sink.flush())
            .map(|()| true),
    }
}

fn pipes() -> io::Result<Streams> {
    let ((stdin, input), (out, stdout), (err, stderr)) =
        (io::pipe()?, output_pipe()?, output_pipe()?);
    Ok(Streams {
        theirs: [stdin.into(), stdout.into(), stderr.into()],
        input: OwnedFd::from(input).into(),
        outputs: vec![
            (OwnedFd::from(out).into(), Box::new(io::stdout())),
            (OwnedFd::from(err).into(), Box::new(io::stderr())),
        ],
    })
}

fn terminal(container: &Container) -> io::Result<Streams> {
    let (folder, deadline) = (Path::new("/dev"), Deadline::after(Duration::MAX));
    let devices: OwnedFd = match container.namespaces() {
        Some(it) => it
            .init
            .open_folder(folder, Purpose::Download, deadline)?
            .into(),
        None => File::open(folder)?.into(),
    };
    let open = |name: &Path| {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        rustix::fs::openat(&devices, name, flags, Mode::empty())
    };
    // A container's `/dev/pts` is a mount, in which no command can put anything.
    let ours = open(
        container
            .namespaces()
            .map_or("ptmx", |_| "pts/ptmx")
            .as_ref(),
    )?;
    rustix::pty::grantpt(&ours)?;
    rustix::pty::unlockpt(&ours)?;
    let name = rustix::pty::ptsname(&ours, Vec::new())?;
    let theirs = open(name.to_string_lossy().trim_start_matches("/dev/").as_ref())?;
    if let Some((uid, _)) = container.blueprint.owner_on_host(&container.phase.actor) {
        container.as_root(|| fchown(&theirs, Some(uid), None))?;
    }
    copy_size(&ours)?;
    Ok(Streams {
        theirs: [theirs.try_clone()?, theirs.try_clone()?, theirs],
        input: ours.try_clone()?.into(),
        outputs: vec![(ours.into(), Box::new(io::stdout()))],
    })
}

/// The kernel tells the command only if the size has changed.
fn copy_size(terminal: impl AsFd) -> io::Result<()> {
    Ok(termios::tcsetwinsize(
        terminal,
        termios::tcgetwinsize(io::stdout())?,
    )?)
}

/// Passes every key on, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let usual = termios::tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
