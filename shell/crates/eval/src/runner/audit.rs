//! One trial of `nexus eval audit`: whether a task can grade an agent at all.

use anyhow::Result;
use nexus_base::{Cause, failure};
use nexus_environment::Reservation;
use nexus_grading::AssertionResult;
use nexus_trial::formats::harbor::{self, Worker, downloads, leaks};
use nexus_trial::{HarborTask, TrialRecord, driver};

use super::context::RunContext;
use super::task;
use crate::case::Case;
use crate::report::{Printout, TrialReport};

pub fn grade(
    context: &RunContext,
    case: &Case,
    trial: &mut TrialReport,
) -> Result<Vec<AssertionResult>> {
    let (task, host) = (HarborTask::read(case.open()?)?, context.task_host(case)?);
    let (mut idle, ..) = harbor::spec(&host, &task, Worker::Nobody)?;
    let solved = task::run(context, case, &task, trial);
    idle.settings = idle.settings.leaving_nothing();
    idle.folder = Some(context.folder_of(case, trial.result.epoch).join("no-work"));
    let _memory = Reservation::take(idle.footprint())?;
    let mut idle = driver::run(idle);
    idle.environment = None;
    let printed = idle.steps.iter().flat_map(|step| &step.tests);
    trial
        .printouts
        .extend(printed.map(|it| Printout::of(it, "With no work, test.sh")));

    let mut outcomes = vec![
        of_solution(&solved).of_kind("solution"),
        of_no_work(&idle).of_kind("no_work"),
    ];
    if trial.result.epoch == 1 {
        let warning = |kind| move |message| AssertionResult::warning(message).of_kind(kind);
        let connections = solved.iter().chain([&idle]).flat_map(|it| &it.connections);
        let hosts = Vec::from_iter(downloads::hosts(&task, connections)).join(", ");
        let leaks = leaks::find(&host, &task)
            .unwrap_or_else(|error| vec![format!("its image could not be searched: {error:#}")]);
        outcomes.extend(leaks.into_iter().map(warning("leak")));
        outcomes.extend(
            (!hosts.is_empty())
                .then(|| format!("its tests download from {hosts}"))
                .map(warning("decay")),
        );
    }
    Ok(outcomes)
}

fn of_fault(error: &anyhow::Error) -> AssertionResult {
    AssertionResult::ended_by(
        failure::cause_of(error).unwrap_or(Cause::Setup),
        format!("{error:#}"),
    )
}

fn of_solution(solved: &Result<TrialRecord>) -> AssertionResult {
    let mut outcome = solved
        .as_ref()
        .map_or_else(of_fault, |record| record.reward().0);
    if !outcome.pass && !outcome.errored {
        outcome
            .message
            .insert_str(0, "the reference solution does not pass: ");
    }
    outcome
}

fn of_no_work(idle: &TrialRecord) -> AssertionResult {
    let (outcome, rewards) = idle.reward();
    match (&idle.fault, rewards) {
        (Some(fault), _) => of_fault(fault),
        (_, Some(rewards)) if outcome.pass => AssertionResult {
            message: format!("the task passes with no work: {rewards}"),
            ..AssertionResult::default()
        },
        (_, Some(rewards)) if rewards.score() > 0.0 => {
            AssertionResult::warning(format!("doing nothing earns something: {rewards}"))
        }
        (_, Some(_)) => AssertionResult {
            pass: true,
            ..outcome
        },
        (_, None) => AssertionResult::warning(format!(
            "doing nothing is an error, and no failure: {}",
            outcome.message
        )),
    }
}
