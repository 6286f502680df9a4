//! A server that is a program in the run's environment, with a message on each line.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::channel::{Inbox, Outbox};
use super::grants::Program;
use super::watch::{MAX_MESSAGE_BYTES, Watch};
use crate::deadline::Deadline;
use crate::effects::commands::{CommandStatus, StartCommand};
use crate::sandbox::Capabilities;
use crate::sandbox::commands::output_pipe;
use crate::sandbox::environment::Keeper;
use crate::sandbox::keeper::channel::decode;
use crate::sandbox::keeper::protocol::{Command, Fault, Report, Request};

/// How far apart the end of its output and the report of its exit may come.
const LAG: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Launcher {
    keeper: Arc<Keeper>,
    command: Command,
    deadline: Deadline,
}

impl Launcher {
    pub fn new(program: Program, capabilities: &mut Capabilities) -> io::Result<Self> {
        let line =
            shlex::try_join(program.words.iter().map(String::as_str)).map_err(io::Error::other)?;
        let start = StartCommand {
            script: format!("exec {line}"),
            ..StartCommand::default()
        };
        let mut command = start.resolve(capabilities)?;
        command.variables.extend(program.variables);
        let deadline = capabilities.deadline;
        let keeper = capabilities.environment.keeper(deadline)?;
        Ok(Self {
            keeper,
            command,
            deadline,
        })
    }

    /// Runs the program. When `outbox` ends, so does its stdin, which asks it to exit. Dropping
    /// the future kills it.
    pub async fn relay(self, inbox: Inbox, outbox: Outbox, watch: Watch) -> io::Result<String> {
        let ((socket, keepers_end), (input, stdin)) = (UnixStream::pair()?, io::pipe()?);
        let ((stdout, out), (stderr, err)) = (output_pipe()?, output_pipe()?);
        let theirs: [OwnedFd; 4] = [keepers_end.into(), out.into(), err.into(), input.into()];
        let start = Request::Start(self.command);
        self.keeper
            .send(&start, &theirs.each_ref().map(AsFd::as_fd), self.deadline)?;
        drop(theirs);
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
        let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
        let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
        let until_gone = async {
            let (mut reading, mut exit) = (
                Box::pin(read(stdout, &inbox, &watch)),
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
            never = keep_tail(stderr, &watch) => match never {},
            never = write(stdin, outbox) => match never {},
            cause = until_gone => Ok(cause),
        }
    }
}

async fn write(mut stdin: pipe::Sender, mut outbox: Outbox) -> Infallible {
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
        Some(Ok(CommandStatus::Exited(status @ (126 | 127)))) => format!(
            "it exited {status} (it runs confined, so its program, and any that this links to, must be in the image, the workspace or a folder of --allow-read)"
        ),
        Some(Ok(CommandStatus::Exited(status))) => format!("it exited {status}"),
        Some(Ok(CommandStatus::OverQuota(quota))) => format!("it passed {quota}"),
        Some(Ok(CommandStatus::NotStarted(message)) | Err(Fault { message, .. })) => message,
        Some(Ok(CommandStatus::TimedOut)) | None => "it was ended".to_owned(),
    }
}
