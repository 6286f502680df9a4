//! Applies a case's assertions, or a request's checks, to a run that is live or replayed.

use anyhow::{Context, Result, bail};
use nexus_base::{Cause, Failure};
use nexus_contract::json;
use nexus_environment::Container;
use nexus_grading::{AssertionResult, CheckRunner, Checker, Checks, Conduct, Evidence, Judged};
use nexus_host::Settings;
use nexus_record::bundle::{self, ExpectedError};
use nexus_record::journal::Journal;
use nexus_record::wire::Response;
use serde_json::Value;

use crate::case_recording::CaseRecording;
use crate::record::{AgentRun, StepRecord};
use crate::spec::{AssertionVerifier, CaseRules};
use crate::{blame, go_journal};

/// Where the results of commands come from.
pub enum Commands<'a> {
    Live(&'a mut Container, &'a Settings),
    Stored(Box<Result<Checks>>),
}

/// Whether the run failed as its case says that it should. A case expects nothing of the machine,
/// and of a provider only what it names or has recorded.
fn expects(verifier: &AssertionVerifier, failure: &Failure) -> bool {
    let (Some(case), false) = (&verifier.case, failure.cause == Cause::Host) else {
        return false;
    };
    match case.expected_error {
        Some(ExpectedError::Code(code)) => {
            failure.code == code
                && (!failure.cause.is_providers()
                    || case.own.and_then(CaseRecording::cause) == Some(failure.cause))
        }
        Some(ExpectedError::Cause(cause)) => failure.cause == cause,
        None => false,
    }
}

/// Gives the step its outcomes, and the results of its commands and its judge.
pub fn verify(
    verifier: &mut AssertionVerifier,
    step: &mut StepRecord,
    commands: Commands,
) -> Result<()> {
    let run = step.run.as_mut().context("assertions need an engine")?;
    let case = verifier.case.as_ref();
    let is_first = case.is_some_and(|case| case.is_updated && case.reference.is_none());
    let first = run.live.as_ref().filter(|_| is_first).map(|live| Journal {
        header: live.header(),
        lines: run.observed.clone(),
    });
    // Its own even under `--replay`, or a run would be compared with itself.
    let own = case.and_then(|case| case.reference);
    let golden = own.or(first.as_ref());
    if let Some(golden) = golden.filter(|golden| golden.header.nexus.is_none()) {
        go_journal::align(&mut run.observed, golden);
    }

    if let Some(failure) = run.response.error.clone()
        && !blame::leaves_work(failure.cause)
        && !expects(verifier, &failure)
    {
        let message = "error: it was not applied, since the run failed".to_owned();
        let unapplied = AssertionResult::ended_by(failure.cause, message);
        let kinds = verifier.assertions.kinds();
        step.outcomes = kinds.map(|kind| unapplied.clone().of_kind(kind)).collect();
        bail!(failure);
    }

    let (mut checks, runner) = match commands {
        Commands::Stored(checks) => ((*checks)?, None),
        Commands::Live(container, settings) => {
            let tests = verifier.open_tests()?;
            let mut checks = std::mem::take(&mut step.checks);
            let of_live_run = case.iter().filter(|_| run.live.is_some());
            checks
                .verdicts
                .extend(of_live_run.flat_map(|it| standing_verdicts(it, run)));
            (checks, Some(CheckRunner::new(container, tests, settings)))
        }
    };
    checks.judged =
        case.is_some_and(|case| case.is_stored_apart && (case.judge.is_asked() || checks.judged));
    let mut checker = Checker::new(checks, runner);
    let evidence = Evidence {
        observed: &run.observed,
        golden,
        timed: run.timed(),
        response: &run.response,
    };

    let mut outcomes = Vec::from_iter(complaint(verifier, &run.response));
    step.ended_well = outcomes.is_empty();
    let assertions = &verifier.assertions;
    outcomes.extend(assertions.apply(&evidence, &mut checker));
    if let Some(case) = &mut verifier.case {
        // A run that failed has no answer to pay a judge for.
        if step.ended_well {
            outcomes.extend(assertions.judge(&evidence, &mut checker, &mut *case.judge));
        }
        if case.expected_error.is_none() && outcomes.iter().all(AssertionResult::checked_nothing) {
            let message = "every assertion was skipped, so there is no grade".to_owned();
            outcomes.push(AssertionResult::ended_by(Cause::Unchecked, message));
        }
    }
    step.outcomes = outcomes;
    step.judge_cost = Some(checker.judge_cost.clone());
    step.checks = checker.into_checks();
    Ok(())
}

/// What is wrong with how a case's run ended.
fn complaint(verifier: &AssertionVerifier, response: &Response) -> Option<AssertionResult> {
    match (&response.error, verifier.case.as_ref()?.expected_error) {
        (Some(failure), _) => {
            (!expects(verifier, failure)).then(|| AssertionResult::of_failure(failure))
        }
        (None, expected) => {
            let expected = json::to_text(&expected?);
            let message = format!(
                "the run succeeded, and {} has expect_error: {}",
                bundle::CASE_FILE,
                expected.trim_matches('"')
            );
            Some(AssertionResult::of([message], Value::Null).of_kind(AssertionResult::RUNNER))
        }
    }
}

/// The case's stored verdicts on this very exchange, which a live run with no judge would lose.
fn standing_verdicts(CaseRules { own, judge, .. }: &CaseRules, run: &AgentRun) -> Vec<Judged> {
    let inputs = own.map(|own| go_journal::inputs(&own.journal));
    if judge.is_asked() || inputs.as_ref() != run.live.as_ref().map(|live| &live.input.inputs) {
        return Vec::new();
    }
    let mut verdicts = own
        .and_then(|own| own.checks().ok())
        .unwrap_or_default()
        .verdicts;
    verdicts.retain(|it| {
        it.answer == run.response.final_assistant_message && it.counts_for(judge.name())
    });
    verdicts
}

/// Applies what was found of the agent's conduct to the commands. One that failed stays a failure.
pub fn qualify(step: &mut StepRecord) {
    let (conduct, outcomes) = (&step.checks.conduct, step.outcomes.iter_mut());
    let of_failure = Conduct {
        removed_links: conduct.removed_links.clone(),
        ..Conduct::default()
    };
    for outcome in outcomes.filter(|it| it.kind == AssertionResult::COMMAND) {
        outcome.qualify(if outcome.pass { conduct } else { &of_failure });
    }
}
