//! The keeper process. Its stdin is a socket to the shell; its stdout and stderr are the command's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{Spec, confinement, orphans};
use crate::wasm::wit::commands::Ending;

pub const KEEPER_MODE: &str = "--keep-one-command";

pub fn keep() -> ExitCode {
    let Ok(mut line) = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from)
    else {
        return ExitCode::FAILURE;
    };
    let ending = supervise(&line)
        .unwrap_or_else(|error| Ending::NotStarted(format!("cannot start the command: {error}")));
    orphans::end_all_children();
    match serde_json::to_vec(&ending).map(|report| line.write_all(&report)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn supervise(line: &UnixStream) -> io::Result<Ending> {
    let (mut line, mut message) = (BufReader::new(line.try_clone()?), String::new());
    line.read_line(&mut message)?;
    let Spec {
        line: script,
        working_dir,
        environment,
        bounds,
    } = serde_json::from_str(&message)?;
    // Out of the harness's process group, whose SIGKILL would leave nobody to clean up; and away
    // from its terminal.
    process::setsid()?;
    orphans::adopt()?;

    let mut command = Command::new("/bin/sh");
    command
        .arg0("sh")
        .arg("-c")
        .arg(script)
        .current_dir(working_dir)
        .envs(environment)
        .stdin(Stdio::null())
        .process_group(0);
    if let Some(bounds) = bounds {
        confinement::apply(&mut command, &bounds)?;
    }
    let child = Pid::from_child(&command.spawn()?);

    std::thread::Builder::new().spawn(move || {
        drop(line.read(&mut [0]));
        let _ = process::kill_process_group(child, Signal::KILL);
        let _ = process::kill_process(child, Signal::KILL);
    })?;
    // Adopted orphans are reaped along the way, so that they do not pile up as zombies.
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                let _ = process::kill_process_group(child, Signal::KILL);
                return Ok(Ending::Exited(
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
