//! Runs commands, through the keeper of the run's environment.

mod capture;
mod exhaustion;
mod job;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use self::capture::output_pipe;
use self::job::Job;
use super::keeper::protocol::Command;
use super::waiting::SlowEffect;
use super::{Capabilities, Perform};
use crate::effects::commands::{
    Collect, CommandOutput, CommandStatus, DescribeEnvironment, Description, StartCommand,
};
use crate::effects::waiting::PendingId;
use crate::failure::Failure;

const MAX_RUNNING: usize = 64;
/// Linux refuses an argument or a variable of 128 KiB.
pub const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
const CANNOT_START: &str = "cannot start a command";

enum Attempt {
    Running(Box<Job>),
    /// The command is at fault, for this reason.
    Refused(String),
}

impl SlowEffect for Attempt {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Running(job) => job.sources(),
            Self::Refused(_) => Vec::new(),
        }
    }

    fn time_left(&self) -> Duration {
        match self {
            Self::Running(job) => job.time_left(),
            Self::Refused(_) => Duration::ZERO,
        }
    }

    fn advance(&mut self) -> bool {
        match self {
            Self::Running(job) => job.advance(),
            Self::Refused(_) => true,
        }
    }
}

impl Perform for DescribeEnvironment {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let environment = &mut capabilities.environment;
        Ok(environment
            .choose_tier(capabilities.deadline)?
            .map(|tier| Description {
                isolation: Some(tier),
                image: environment.image_digest(),
                text: environment.describe(tier),
            }))
    }

    /// A config may be reviewed on another machine than the one that will run it.
    fn dry_run(&mut self, _: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(Ok(Description::default()))
    }
}

impl StartCommand {
    pub(super) fn resolve(&self, capabilities: &mut Capabilities) -> io::Result<Command> {
        let Capabilities {
            environment,
            deadline,
            reporter,
            ..
        } = capabilities;
        environment
            .choose_tier(*deadline)?
            .map_err(io::Error::other)?;
        if self.script.len() > MAX_ARGUMENT_BYTES {
            return Err(io::Error::other(
                "the command is over the limit of 128 KiB; put it in a file and run that",
            ));
        }
        if self.script.contains('\0') {
            return Err(io::Error::other(
                "the command holds a nul byte, which no program can be given",
            ));
        }
        let mut variables = environment.variables(self.bare_env, &reporter.secrets);
        let search_path = variables.entry("PATH".to_owned()).or_default();
        for root in self.path_dirs.iter().rev() {
            search_path.insert_str(
                0,
                &format!("{}:", environment.path_of(*root, *deadline)?.display()),
            );
            if search_path.len() > MAX_ARGUMENT_BYTES {
                return Err(io::Error::other("PATH is over the limit of 128 KiB"));
            }
        }
        let folder = environment.path_of(self.working_dir, *deadline)?;
        Ok(Command {
            script: self.script.clone(),
            shell: self.shell,
            persistent: self.persistent,
            folder,
            variables,
        })
    }
}

impl Perform for StartCommand {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        let command = self.resolve(capabilities);
        let Capabilities {
            environment,
            waiting,
            deadline,
            ..
        } = capabilities;
        waiting.begin(MAX_RUNNING, "commands", || match command {
            Ok(command) => {
                environment.forget_dead_keeper();
                let job = Job::start(
                    environment.keeper(*deadline)?,
                    command,
                    Duration::from_millis(self.timeout_ms),
                    self.max_stream_bytes,
                    *deadline,
                );
                Ok(Attempt::Running(Box::new(job.map_err(|error| {
                    Failure::host_fault(CANNOT_START, &error)
                })?)))
            }
            Err(error) => Failure::check_host(CANNOT_START, &error)
                .map(|()| Attempt::Refused(error.to_string())),
        })
    }
}

impl Perform for Collect {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<CommandOutput, Failure> {
        match capabilities.waiting.take(self.started)? {
            Attempt::Refused(cause) => Ok(CommandOutput {
                stdout: String::new(),
                stderr: String::new(),
                stdout_bytes: 0,
                stderr_bytes: 0,
                status: CommandStatus::NotStarted(cause),
                notices: Vec::new(),
            }),
            Attempt::Running(job) => {
                let mut output = job.finish(&capabilities.policy)?;
                exhaustion::check(&mut output, &capabilities.environment).map(|()| output)
            }
        }
    }
}
