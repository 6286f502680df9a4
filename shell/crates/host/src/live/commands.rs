//! The effects that run commands.

use nexus_base::Failure;
use nexus_environment::{StartedCommand, describe};
use nexus_record::effects::commands::{
    Collect, CommandOutput, DescribeEnvironment, Description, StartCommand,
};
use nexus_record::effects::waiting::PendingId;

use super::capabilities::{Capabilities, Perform};

const MAX_RUNNING: usize = 64;

impl Perform for DescribeEnvironment {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        let container = run.place.container()?;
        Ok(container
            .choose_tier(run.deadline)?
            .map(|tier| Description {
                isolation: Some(tier),
                image: container.spec().image_digest(),
                text: describe(container, tier),
            }))
    }

    /// A config may be reviewed on another machine than the one that will run it.
    fn dry_run(&mut self, _: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(Ok(Description::default()))
    }
}

impl Perform for StartCommand {
    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        let container = run.place.container()?;
        let secrets = &run.reporter.secrets;
        let start = || StartedCommand::start(container, self, secrets, run.deadline);
        run.waiting.begin(MAX_RUNNING, "commands", start)
    }
}

impl Perform for Collect {
    fn perform(&mut self, run: &mut Capabilities) -> Result<CommandOutput, Failure> {
        let started: StartedCommand = run.waiting.take(self.started)?;
        started.finish(run.place.container()?)
    }
}
