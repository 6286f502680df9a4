//! A server that is a program in the run's environment, with a message on each line.

use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::channel::Inbox;
use super::grants::Program;
use super::watch::{MAX_MESSAGE_BYTES, Watch};
use crate::effects::commands::{CommandStatus, StartCommand};
use crate::sandbox::Capabilities;
use crate::sandbox::commands::output_pipe;
use crate::sandbox::environment::Keeper;
use crate::sandbox::keeper::channel::decode;
use crate::sandbox::keeper::protocol::{Fault, Report, Request};

/// How far apart the end of its output and the report of its exit may come.
const LAG: Duration = Duration::from_millis(200);

pub struct Process {
    _keeper: Arc<Keeper>,
    /// Carries the report of its exit. Closing it ends the program.
    socket: UnixStream,
    stdin: PipeWriter,
    stdout: PipeReader,
    stderr: PipeReader,
}

pub fn launch(program: Program, capabilities: &mut Capabilities) -> io::Result<Process> {
    let line =
        shlex::try_join(program.words.iter().map(String::as_str)).map_err(io::Error::other)?;
    let start = StartCommand {
        script: format!("exec {line}"),
        ..StartCommand::default()
    };
    let mut command = start.resolve(capabilities)?;
    command.variables.extend(program.variables);
    let keeper = capabilities.environment.keeper(capabilities.deadline)?;
    let ((socket, keepers_end), (input, stdin)) = (UnixStream::pair()?, io::pipe()?);
    let ((stdout, out), (stderr, err)) = (output_pipe()?, output_pipe()?);
    let descriptors = [keepers_end.as_fd(), out.as_fd(), err.as_fd(), input.as_fd()];
    keeper.send(
        &Request::Start(command),
        &descriptors,
        capabilities.deadline,
    )?;
    socket.set_nonblocking(true)?;
    Ok(Process {
        _keeper: keeper,
        socket,
        stdin,
        stdout,
        stderr,
    })
}

impl Process {
    /// Carries messages both ways until the program has gone, and gives the reason. When `outbox`
    /// ends, so does its stdin, which asks it to exit.
    pub async fn relay(
        self,
        inbox: &Inbox,
        outbox: UnboundedReceiver<String>,
        watch: &Watch,
    ) -> io::Result<String> {
        let stdin = pipe::Sender::from_owned_fd(self.stdin.into())?;
        let stdout = pipe::Receiver::from_owned_fd(self.stdout.into())?;
        let stderr = pipe::Receiver::from_owned_fd(self.stderr.into())?;
        let socket = tokio::net::UnixStream::from_std(self.socket)?;
        let until_gone = async {
            let (mut reading, mut exit) = (
                Box::pin(read(stdout, inbox, watch)),
                Box::pin(await_exit(socket)),
            );
            tokio::select! {
                ending = &mut reading => match ending {
                    Ok(()) => timeout(LAG, exit).await.unwrap_or_else(|_| "it closed its stdout".to_owned()),
                    Err(cause) => cause,
                },
                // A child may hold its stdout open.
                cause = &mut exit => timeout(LAG, reading).await.ok().and_then(Result::err).unwrap_or(cause),
            }
        };
        tokio::select! {
            biased;
            never = keep_tail(stderr, watch) => match never {},
            never = write(stdin, outbox) => match never {},
            cause = until_gone => Ok(cause),
        }
    }
}

async fn write(mut stdin: pipe::Sender, mut outbox: UnboundedReceiver<String>) -> Infallible {
    while let Some(message) = outbox.recv().await
        && stdin.write_all((message + "\n").as_bytes()).await.is_ok()
    {}
    drop(stdin);
    std::future::pending().await
}

async fn read(stdout: pipe::Receiver, inbox: &Inbox, watch: &Watch) -> Result<(), String> {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stdout).take(MAX_MESSAGE_BYTES as u64 + 1);
        match limited.read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) if length > MAX_MESSAGE_BYTES => {
                return Err(format!(
                    "it flooded its stdout, with a line over the limit of {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                ));
            }
            Ok(length) => watch.admit(length)?,
        }
        inbox.deliver(&line).await?;
    }
}

async fn keep_tail(mut stderr: pipe::Receiver, watch: &Watch) -> Infallible {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        watch.note_stderr(&buffer[..length]);
        // So that a flood here cannot starve stdout.
        tokio::task::yield_now().await;
    }
    std::future::pending().await
}

async fn await_exit(mut socket: tokio::net::UnixStream) -> String {
    let mut report = Vec::new();
    drop(socket.read_to_end(&mut report).await);
    match decode::<Result<Report, Fault>>(&report).map(|report| report.map(|it| it.status)) {
        Some(Ok(CommandStatus::Exited(status))) => format!("it exited {status}"),
        Some(Ok(CommandStatus::OverQuota(quota))) => format!("it passed {quota}"),
        Some(Ok(CommandStatus::NotStarted(message)) | Err(Fault { message, .. })) => message,
        Some(Ok(CommandStatus::TimedOut)) | None => "it was ended".to_owned(),
    }
}
