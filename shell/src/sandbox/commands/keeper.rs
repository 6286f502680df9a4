//! The keeper process. Its stdin is a socket to the shell; its stdout and stderr are the command's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::spec::{KeeperReport, Spec};
use super::{cannot_start, confinement, orphans};
use crate::effects::commands::CommandStatus;

pub const KEEPER_MODE: &str = "--keep-one-command";

pub fn keep() -> ExitCode {
    let Ok(mut socket) = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from)
    else {
        return ExitCode::FAILURE;
    };
    let report: KeeperReport = supervise(&socket).map_err(|error| cannot_start(&error));
    orphans::end_all_children();
    match serde_json::to_vec(&report).map(|report| socket.write_all(&report)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// An error is never the command's doing.
fn supervise(socket: &UnixStream) -> io::Result<CommandStatus> {
    let (mut socket, mut message) = (BufReader::new(socket.try_clone()?), String::new());
    socket.read_line(&mut message)?;
    let Spec {
        script,
        working_dir,
        environment,
        access,
    } = serde_json::from_str(&message)?;
    // An earlier command may have removed or locked it.
    if let Err(error) = std::env::set_current_dir(working_dir) {
        return Ok(CommandStatus::NotStarted(format!(
            "cannot enter the working folder: {error}"
        )));
    }
    // Out of the harness's process group, whose SIGKILL would leave nobody to clean up; and away
    // from its terminal.
    process::setsid()?;
    orphans::adopt()?;

    let mut command = Command::new("/bin/sh");
    command
        .arg0("sh")
        .arg("-c")
        .arg(script)
        .envs(environment)
        .stdin(Stdio::null())
        .process_group(0);
    if let Some(access) = access {
        confinement::apply(&mut command, &access)?;
    }
    let child = Pid::from_child(&command.spawn()?);

    std::thread::Builder::new().spawn(move || {
        drop(socket.read(&mut [0]));
        let _ = process::kill_process_group(child, Signal::KILL);
        let _ = process::kill_process(child, Signal::KILL);
    })?;
    // Adopted orphans are reaped along the way, so that they do not pile up as zombies.
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                let _ = process::kill_process_group(child, Signal::KILL);
                return Ok(CommandStatus::Exited(
                    status
                        .exit_status()
                        .unwrap_or(128 + status.terminating_signal().unwrap_or_default()),
                ));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
