//! Decides whose doing a failure is, for every kind of trial.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use nexus_base::{Cause, Failure, Scoring, failure};
use nexus_contract::duration;

use crate::record::{StepRecord, TrialRecord};

/// Whether a run that failed so left work to verify: it was its agent's doing, or only its provider's.
pub fn leaves_work(cause: Cause) -> bool {
    cause.scoring() == Scoring::Graded || cause.is_providers()
}

/// Notes why a step's agent ended early, if it did. An error means that it left nothing to verify.
pub fn note_ending(record: &mut TrialRecord, step: &mut StepRecord, time: Duration) -> Result<()> {
    let Some(failure) = step.run.as_ref().and_then(|it| it.response.error.clone()) else {
        return Ok(());
    };
    record.cause = Some(failure.cause);
    match failure.cause {
        // The same config booted for an earlier step, so the agent has broken a server since.
        Cause::Config | Cause::McpOutage if !record.steps.is_empty() => {
            return Err(Cause::BrokenMachine.error(failure.to_string()));
        }
        cause if !leaves_work(cause) => bail!(failure),
        cause if cause.is_providers() => record.error = Some(failure.to_string()),
        // The message would name a flag, which cannot lift a task's own limit.
        Cause::Deadline => step.stopped = Some(format!("its {} ran out", duration::format(time))),
        _ => step.stopped = Some(failure.message),
    }
    Ok(())
}

/// Gives an error as part of the trial, since the agent has had the machine and may have caused it.
/// Only what is known to be no such thing is passed on.
pub fn on_agent(error: anyhow::Error) -> Result<String> {
    if failure::cause_of(&error).is_some_and(Cause::is_left_out) {
        return Err(error);
    }
    // An agent can fill its machine's disk, but cannot use up the rest of what the shell has.
    if let Some(cause) = error.root_cause().downcast_ref::<io::Error>()
        && !matches!(
            cause.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
        )
    {
        Failure::check_host(&error, cause)?;
    }
    Ok(format!("{error:#}"))
}

/// What goes wrong on a machine that no agent has had is none of an agent's doing.
pub fn on_set_up(error: anyhow::Error) -> anyhow::Error {
    let cause = failure::cause_of(&error).filter(|cause| cause.is_left_out());
    cause.unwrap_or(Cause::Setup).error(format!("{error:#}"))
}
