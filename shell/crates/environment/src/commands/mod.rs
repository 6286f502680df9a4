//! Runs commands, through the init process of a container.

mod capture;
mod exhaustion;
mod job;
mod terminal;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use nexus_base::{Deadline, Failure, SlowEffect, Warnings, slow};
use nexus_container::protocol::{self, Command, MAX_OUTPUT_BYTES, Program};
use nexus_contract::duration;
use nexus_contract::secrets::Secrets;
use nexus_record::effects::commands::{CommandOutput, CommandStatus, Shell, StartCommand};

pub use self::capture::output_pipe;
use self::job::Job;
pub use self::terminal::attach;
use crate::container::Container;
use crate::files;
use crate::variables::variables;

/// Linux refuses an argument or a variable of 128 KiB.
pub const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// The most that an agent gets of one stream. With stdout and stderr, that is 1 MiB.
const MAX_STREAM_BYTES: u64 = 512 << 10;
const CANNOT_START: &str = "cannot start a command";
/// A check may be the first to need the container, and so wait for a copy of the workspace.
const MIN_TIME_TO_START: Duration = Duration::from_secs(60);

/// A command that has been asked for. The error is why it is at fault, and did not start.
pub struct StartedCommand(Result<Job, String>);

impl SlowEffect for StartedCommand {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.0.as_ref().map(Job::sources).unwrap_or_default()
    }

    fn time_left(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, Job::time_left)
    }

    fn advance(&mut self) -> bool {
        self.0.as_mut().map_or(true, Job::advance)
    }
}

impl StartedCommand {
    pub fn start(
        container: &mut Container,
        asked: &StartCommand,
        secrets: &Secrets,
        deadline: Deadline,
    ) -> Result<Self, Failure> {
        let max_stream_bytes = asked.max_stream_bytes.min(MAX_STREAM_BYTES);
        Self::keeping(max_stream_bytes, container, asked, secrets, deadline)
    }

    fn keeping(
        max_stream_bytes: u64,
        container: &mut Container,
        asked: &StartCommand,
        secrets: &Secrets,
        deadline: Deadline,
    ) -> Result<Self, Failure> {
        let command = match resolve(container, asked, secrets, deadline) {
            Ok(command) => command,
            Err(error) => {
                return Failure::check_host(CANNOT_START, &error)
                    .map(|()| Self(Err(error.to_string())));
            }
        };
        let timeout = Duration::from_millis(asked.timeout_ms);
        Self::of(container, command, (timeout, max_stream_bytes), deadline)
    }

    fn of(
        container: &mut Container,
        command: Command,
        (timeout, max_stream_bytes): (Duration, u64),
        deadline: Deadline,
    ) -> Result<Self, Failure> {
        let init = container.init(deadline)?;
        let job = Job::start(init, command, timeout, max_stream_bytes, deadline);
        Ok(Self(Ok(job.map_err(|error| {
            Failure::host_fault(CANNOT_START, &error)
        })?)))
    }

    /// The output of one that is done.
    pub fn finish(self, container: &Container) -> Result<CommandOutput, Failure> {
        match self.0 {
            Ok(job) => {
                let mut output = job.finish(container)?;
                exhaustion::check(&mut output, container).map(|()| output)
            }
            Err(cause) => Ok(CommandOutput {
                stdout: String::new(),
                stderr: String::new(),
                stdout_bytes: 0,
                stderr_bytes: 0,
                status: CommandStatus::NotStarted(cause),
                notices: Vec::new(),
            }),
        }
    }
}

/// The command as the init process takes it, with its folder and its variables.
pub fn resolve(
    container: &mut Container,
    asked: &StartCommand,
    secrets: &Secrets,
    deadline: Deadline,
) -> io::Result<Command> {
    container.choose_tier(deadline)?.map_err(io::Error::other)?;
    if asked.script.len() > MAX_ARGUMENT_BYTES {
        return Err(io::Error::other(
            "the command is over the limit of 128 KiB; put it in a file and run that",
        ));
    }
    if asked.script.contains('\0') {
        return Err(io::Error::other(
            "the command holds a nul byte, which no program can be given",
        ));
    }
    let mut variables = variables(container, asked.bare_env, secrets);
    let search_path = variables.entry("PATH".to_owned()).or_default();
    for root in asked.path_dirs.iter().rev() {
        let folder = files::path_of(container, *root, deadline)?;
        search_path.insert_str(0, &format!("{}:", folder.display()));
        if search_path.len() > MAX_ARGUMENT_BYTES {
            return Err(io::Error::other("PATH is over the limit of 128 KiB"));
        }
    }
    let shell = match asked.shell {
        Shell::Sh => protocol::Shell::Sh,
        Shell::Bash => protocol::Shell::Bash,
    };
    Ok(Command {
        program: Program::Script(shell, asked.script.clone()),
        persistent: asked.persistent,
        folder: files::path_of(container, asked.working_dir, deadline)?,
        variables,
    })
}

/// A program of an image's own, with this phase's variables.
pub fn of_words(container: &Container, words: &[String], folder: &Path) -> Command {
    Command {
        program: Program::Words(words.to_vec()),
        persistent: false,
        folder: folder.to_owned(),
        variables: variables(container, false, &container.view().grants.secrets()),
    }
}

/// Runs a check, or one of a task's own commands, to its end. It is confined like any other, and its
/// output holds no key.
pub fn run(
    container: &mut Container,
    shell: Shell,
    script: &str,
    timeout: Duration,
) -> Result<CommandOutput, Failure> {
    let asked = StartCommand {
        script: script.to_owned(),
        shell,
        timeout_ms: duration::millis(timeout),
        ..StartCommand::default()
    };
    run_to_end(
        container,
        timeout,
        &|| false,
        |container, secrets, deadline| {
            StartedCommand::keeping(
                MAX_OUTPUT_BYTES as u64,
                container,
                &asked,
                secrets,
                deadline,
            )
        },
    )
}

/// Runs a command as [`run`] does.
pub fn run_command(
    container: &mut Container,
    command: Command,
    timeout: Duration,
) -> Result<CommandOutput, Failure> {
    run_to_end(container, timeout, &|| false, |container, _, deadline| {
        StartedCommand::of(container, command, (timeout, MAX_STREAM_BYTES), deadline)
    })
}

/// Runs an agent program as [`run`] does. It is ended as if it had timed out once `must_stop` says so.
pub fn run_until(
    container: &mut Container,
    command: Command,
    timeout: Duration,
    must_stop: &dyn Fn() -> bool,
) -> Result<CommandOutput, Failure> {
    run_to_end(container, timeout, must_stop, |container, _, deadline| {
        StartedCommand::of(
            container,
            command,
            (timeout, MAX_OUTPUT_BYTES as u64),
            deadline,
        )
    })
}

fn run_to_end(
    container: &mut Container,
    timeout: Duration,
    must_stop: &dyn Fn() -> bool,
    start: impl FnOnce(&mut Container, &Secrets, Deadline) -> Result<StartedCommand, Failure>,
) -> Result<CommandOutput, Failure> {
    // The command's own timeout comes first, and keeps its output.
    let deadline = Deadline::after(timeout.saturating_mul(2).max(MIN_TIME_TO_START));
    deadline.check()?;
    let secrets = container.view().grants.secrets();
    let started = start(container, &secrets, deadline);
    let mut warnings = Warnings::new(None);
    container
        .warnings
        .drain(..)
        .for_each(|warning| warnings.write(&secrets.scrub(&warning)));
    let mut started = started?;
    while !started.advance() {
        if let (Ok(job), true) = (&mut started.0, must_stop()) {
            job.stop();
        }
        slow::wait_for_progress(&[&started], deadline.next_slice()?);
    }
    let mut output = started.finish(container)?;
    for text in [&mut output.stdout, &mut output.stderr] {
        *text = secrets.scrub(text).into_owned();
    }
    Ok(output)
}
