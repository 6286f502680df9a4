//! Runs commands. Each has a keeper: our own binary in a hidden mode, which confines the command
//! and ends all its descendants when it exits or when the shell hangs up, even by dying.

mod capture;
#[cfg_attr(not(target_os = "linux"), path = "unconfinable.rs")]
pub mod confinement;
mod exhaustion;
mod job;
mod keeper;
mod orphans;
#[cfg(target_os = "linux")]
mod seccomp;
mod spec;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use keeper::{KEEPER_MODE, keep};

use self::job::Job;
use self::spec::Spec;
use super::waiting::SlowEffect;
use super::{Capabilities, Perform, Policy};
use crate::effects::commands::{
    Collect, CommandOutput, CommandStatus, CommandsAvailable, StartCommand,
};
use crate::effects::waiting::PendingId;
use crate::failure::Failure;

const MAX_RUNNING: usize = 64;

enum Launch {
    Running(Box<Job>),
    /// The command is at fault, for this reason.
    Refused(String),
}

impl SlowEffect for Launch {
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

    fn interrupt(&mut self) {
        if let Self::Running(job) = self {
            job.hang_up();
        }
    }
}

fn availability(policy: &Policy) -> Result<(), String> {
    if policy.allow_all {
        return Ok(());
    }
    confinement::support().map(drop).map_err(|cause| {
        format!("commands cannot be confined here: {cause}. Run `nexus doctor`, or pass --allow-all if you trust the config")
    })
}

fn cannot_start(error: &std::io::Error) -> Failure {
    Failure::host_fault("cannot start a command", error)
}

impl Perform for CommandsAvailable {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(availability(&capabilities.policy))
    }

    /// A config may be reviewed on another machine than the one that will run it.
    fn dry_run(&mut self, _: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(Ok(()))
    }
}

impl Perform for StartCommand {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        let spec = match availability(&capabilities.policy) {
            Ok(()) => Spec::new(self, capabilities),
            Err(cause) => Err(std::io::Error::other(cause)),
        };
        capabilities
            .waiting
            .begin(MAX_RUNNING, "commands", || match spec {
                Ok(spec) => {
                    let job = Job::start(&spec, Duration::from_millis(self.timeout_ms));
                    Ok(Launch::Running(Box::new(
                        job.map_err(|error| cannot_start(&error))?,
                    )))
                }
                Err(error) => Failure::check_host("cannot start a command", &error)
                    .map(|()| Launch::Refused(error.to_string())),
            })
    }
}

impl Perform for Collect {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<CommandOutput, Failure> {
        match capabilities.waiting.take(self.started)? {
            Launch::Refused(cause) => Ok(CommandOutput {
                stdout: String::new(),
                stderr: String::new(),
                status: CommandStatus::NotStarted(cause),
            }),
            Launch::Running(job) => {
                let output = job.finish(&capabilities.policy)?;
                exhaustion::check(&output, &capabilities.session).map(|()| output)
            }
        }
    }
}
