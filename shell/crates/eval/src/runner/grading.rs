//! Gives one trial its result, whatever goes wrong in it.

use anyhow::{Result, bail};
use jiff::Timestamp;
use nexus_base::{Cause, Failure, failure, signals, stderr};
use nexus_grading::AssertionResult;

use super::context::RunContext;
use super::{audit, case, task};
use crate::report::TrialReport;
use crate::selection::Case;

pub fn grade(context: &RunContext, case: &Case, epoch: u32) -> TrialReport {
    let _span = tracing::debug_span!("trial", case = case.id, epoch).entered();
    let mut trial = TrialReport::named(&case.id, epoch);
    trial.result.started_at = Timestamp::now();
    let outcomes = failure::catch_panic(|| assess(context, case, &mut trial))
        .map_err(anyhow::Error::from)
        .flatten();
    let mut outcomes = match (outcomes, signals::caught()) {
        // A check that a signal ended has not failed.
        (_, Some(signal)) => vec![AssertionResult::ended_by(
            Cause::Signal,
            format!("stopped by {signal}"),
        )],
        (Ok(outcomes), None) => outcomes,
        (Err(error), None) => {
            let cause = failure::cause_of(&error).unwrap_or(Cause::Setup);
            let message = format!("{error:#}");
            let store = context
                .store
                .filter(|_| context.options.live && !cause.is_flaw());
            if let Some(Err(error)) =
                store.map(|store| store.store_error(case, epoch, cause, &message))
            {
                stderr::warn(format_args!("{}: {error:#}", case.id));
            }
            vec![AssertionResult::ended_by(cause, message)]
        }
    };
    let unchecked = std::mem::take(&mut trial.unchecked);
    outcomes.extend(
        unchecked
            .iter()
            .map(|what| AssertionResult::skipped(what).of_kind("freshness")),
    );
    trial.conclude(outcomes);
    if context.folder_of(case, epoch).is_dir() {
        trial.result.folder = Some(RunContext::name_of_folder(case, epoch));
    }
    trial.result.ended_at = Timestamp::now();
    trial
}

/// Takes back a grade that was given before its task was found to be unsound. Says whether it did.
pub fn withdraw_if_unsound(context: &RunContext, case: &Case, trial: &mut TrialReport) -> bool {
    let (Some(flaw), Some(_)) = (context.soundness[&case.id].flaw(), trial.result.score) else {
        return false;
    };
    if context.options.audit {
        return false;
    }
    let (epoch, Failure { cause, message, .. }) = (trial.result.epoch, flaw);
    if let Some(Err(error)) = context
        .store
        .filter(|_| context.options.live)
        .map(|store| store.withdraw(case, epoch, *cause, message))
    {
        stderr::warn(format_args!("{}: {error:#}", case.id));
    }
    trial.result.rewards.clear();
    trial.conclude(vec![AssertionResult::ended_by(*cause, message.clone())]);
    true
}

fn assess(
    context: &RunContext,
    case: &Case,
    trial: &mut TrialReport,
) -> Result<Vec<AssertionResult>> {
    (trial.description, trial.result.tags) = case.about()?;
    if signals::caught().is_some() {
        bail!("it was not begun");
    }
    if let Some(store) = context.store.filter(|_| context.options.live) {
        store.require_writable(case)?;
    }
    if context.options.audit {
        audit::grade(context, case, trial)
    } else if case.is_task {
        task::grade(context, case, trial)
    } else {
        case::grade(context, case, trial)
    }
}
