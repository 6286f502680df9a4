//! Gives one trial its result, whatever goes wrong in it.

use anyhow::{Result, bail};
use jiff::Timestamp;
use nexus_base::{Cause, Failure, failure, signals, stderr};
use nexus_grading::AssertionResult;
use nexus_trial::Soundness;

use super::context::RunContext;
use super::{audit, case, task};
use crate::case::Case;
use crate::report::TrialReport;

pub fn grade(context: &RunContext, case: &Case, epoch: u32) -> TrialReport {
    let standing = context
        .options
        .only_stale
        .then(|| from_recording(context, case, epoch));
    standing
        .flatten()
        .unwrap_or_else(|| attempt(context, case, epoch))
}

/// The trial as its recording gives it, unless a live run would mend that.
fn from_recording(context: &RunContext, case: &Case, epoch: u32) -> Option<TrialReport> {
    // A new rubric needs only its verdict, where that can be stored.
    let judging = match context.store {
        None => context.judging,
        Some(_) => context.judging.unasked(),
    };
    let options = &context.options.replaying();
    let trial = attempt(
        &RunContext {
            options,
            judging,
            ..*context
        },
        case,
        epoch,
    );
    let mut causes = trial.result.outcomes().iter().filter_map(|it| it.cause);
    let is_beyond_a_run = |cause| {
        matches!(
            cause,
            Cause::InvalidCheck | Cause::Judge | Cause::Unchecked | Cause::Signal
        )
    };
    let stands = causes.all(|cause| !cause.is_left_out() || is_beyond_a_run(cause));
    stands.then_some(trial)
}

fn attempt(context: &RunContext, case: &Case, epoch: u32) -> TrialReport {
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
    let flaw = context.soundness.get(&case.id).and_then(Soundness::flaw);
    let (Some(flaw), Some(_)) = (flaw, trial.result.score) else {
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
