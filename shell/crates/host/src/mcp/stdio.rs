//! A server that is a program in the run's environment, with a message on each line.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Weak;
use std::time::Duration;

use nexus_base::{Deadline, over};
use nexus_container::channel::decode;
use nexus_container::protocol::{Command, Fault, Report, Request, Status};
use nexus_environment::{Init, output_pipe};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::channel::{Inbox, Outbox};
use super::health::{Health, MAX_MESSAGE_BYTES};

/// How far apart the ends of its outputs and the report of its exit may come.
const LAG: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Launcher {
    /// A server must not keep its container alive.
    pub init: Weak<Init>,
    pub command: Command,
    pub deadline: Deadline,
}

impl Launcher {
    /// Runs the program. When `outbox` ends, so does its stdin, which asks it to exit. Dropping
    /// the future kills it.
    pub async fn relay(self, inbox: Inbox, outbox: Outbox, health: Health) -> io::Result<String> {
        let ((socket, inits_end), (input, stdin)) = (UnixStream::pair()?, io::pipe()?);
        let ((stdout, out), (stderr, err)) = (output_pipe()?, output_pipe()?);
        let theirs: [OwnedFd; 4] = [inits_end.into(), out.into(), err.into(), input.into()];
        let start = Request::Start(self.command);
        self.init
            .upgrade()
            .ok_or(io::ErrorKind::NotConnected)?
            .send(&start, &theirs.each_ref().map(AsFd::as_fd), self.deadline)?;
        drop(theirs);
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
        let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
        let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
        let mut until_gone = Box::pin(async {
            let mut reading = Box::pin(read(stdout, &inbox, &health));
            let mut exit = Box::pin(await_exit(socket));
            tokio::select! {
                ending = &mut reading => match ending {
                    Ok(()) => timeout(LAG, exit).await.unwrap_or_else(|_| "it closed its stdout".to_owned()),
                    Err(cause) => cause,
                },
                // A child may hold its stdout open.
                cause = &mut exit => timeout(LAG, reading).await.ok().and_then(Result::err).unwrap_or(cause),
            }
        });
        // Its last words may be read after its exit is known.
        let until_silent = async {
            let mut tail = Box::pin(keep_tail(stderr, &health));
            tokio::select! {
                () = &mut tail => until_gone.await,
                cause = &mut until_gone => {
                    drop(timeout(LAG, tail).await);
                    cause
                }
            }
        };
        tokio::select! {
            biased;
            never = write(stdin, outbox) => match never {},
            cause = until_silent => Ok(cause),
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

async fn read(stdout: pipe::Receiver, inbox: &Inbox, health: &Health) -> Result<(), String> {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut stdout).take(MAX_MESSAGE_BYTES as u64 + 1);
        match limited.read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) if length > MAX_MESSAGE_BYTES => {
                let excess = over(MAX_MESSAGE_BYTES);
                return Err(format!("it flooded its stdout, with a line {excess}"));
            }
            Ok(length) => health.admit(length)?,
        }
        inbox.deliver(&line).await?;
    }
}

async fn keep_tail(mut stderr: pipe::Receiver, health: &Health) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        health.note_stderr(&buffer[..length]);
        // So that a flood here cannot starve stdout.
        tokio::task::yield_now().await;
    }
}

async fn await_exit(mut socket: tokio::net::UnixStream) -> String {
    let mut report = Vec::new();
    drop(socket.read_to_end(&mut report).await);
    match decode::<Result<Report, Fault>>(&report).map(|report| report.map(|it| it.status)) {
        Some(Ok(Status::Exited(status @ (126 | 127)))) => format!(
            "it exited {status} (it runs confined, so its program, and any that this links to, must be in the image, the workspace or a folder of --allow-read)"
        ),
        Some(Ok(Status::Exited(status))) => format!("it exited {status}"),
        Some(Ok(Status::OverQuota(quota))) => format!("it passed {quota}"),
        Some(Ok(Status::NotStarted(message)) | Err(Fault { message, .. })) => message,
        None => "it was ended".to_owned(),
    }
}
