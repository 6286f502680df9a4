//! The report for a terminal or a CI log: a line for each trial as it ends, and then what it all comes to.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::mem;

use nexus_base::{Cause, fingerprint, one_line, output, variable};
use nexus_grading::AssertionResult;

use super::data::Report;
use super::result::{CaseResult, Status};
use super::wording::plain;

const MAX_NAMES: usize = 5;

/// Tells of trials, each with what is amiss beneath it.
pub struct Ticker {
    epochs: u32,
    has_colour: bool,
    has_told_of_signal: bool,
    /// By a digest of a fault's lines, the first trial that had them.
    errors: HashMap<String, String>,
}

impl Ticker {
    pub fn for_stdout(epochs: u32) -> Self {
        Self {
            has_colour: std::io::stdout().is_terminal() && variable("NO_COLOR").is_none(),
            ..Self::for_file(epochs)
        }
    }

    fn for_file(epochs: u32) -> Self {
        Self {
            epochs,
            has_colour: false,
            has_told_of_signal: false,
            errors: HashMap::new(),
        }
    }

    /// A reader that has gone is no reason to end the run.
    pub fn print(&mut self, result: &CaseResult) {
        // The ending counts the others that a signal stopped.
        if result.cause != Some(Cause::Signal) || !mem::replace(&mut self.has_told_of_signal, true)
        {
            drop(output::stdout(self.tell(result).as_bytes()));
        }
    }

    fn tell(&mut self, result: &CaseResult) -> String {
        let (name, mut details) = (one_line(&result.name(self.epochs)), details(result));
        if is_shared_fault(result) {
            let first = self.errors.entry(fingerprint::<16>(&details));
            let first = first.or_insert_with(|| name.clone());
            if *first != name {
                details = format!("     the same as for {first}\n");
            }
        }
        let shade = match result.status {
            Status::Failed => 31,
            Status::Passed => 32,
            Status::Error => 33,
        };
        match (result.status.word(), self.has_colour) {
            (word, true) => format!("\x1b[{shade}m{word}\x1b[0m {name}\n{details}"),
            (word, false) => format!("{word} {name}\n{details}"),
        }
    }
}

/// Such as a missing key or a stale config, which many trials are likely to have alike.
fn is_shared_fault(result: &CaseResult) -> bool {
    result.status == Status::Error || result.score.is_none()
}

fn details(result: &CaseResult) -> String {
    let regraded = result
        .change_of_grade()
        .map(|change| format!("     regraded: {change}\n"));
    let notable = result.outcomes().iter().filter(|it| {
        !it.pass
            || it.skipped
            || it.partly_skipped
            || it.warning
            || result.has_reward_out_of_range()
    });
    // A run that was no test of its agent has no answer to find fault with.
    let is_untested = result
        .outcomes()
        .first()
        .is_some_and(|it| it.kind == AssertionResult::RUNNER)
        && result.score.is_none();
    let notable = notable.filter(|it| !is_untested || it.cause.is_some());
    let lines = notable.map(|it| {
        format!(
            "     {}: {}\n",
            one_line(&it.kind),
            one_line(&plain(&it.message))
        )
    });
    regraded.into_iter().chain(lines).collect()
}

/// `summary.txt`, which has the trials in their own order.
pub fn whole(report: &Report) -> String {
    let mut ticker = Ticker::for_file(report.conditions.epochs);
    let trials = report.results().iter().map(|result| ticker.tell(result));
    trials.chain([ending(report)]).collect()
}

pub fn ending(report: &Report) -> String {
    let mut lines = vec![String::new()];
    // With one trial, it has just been said.
    for problem in report
        .problems()
        .iter()
        .filter(|_| report.summary.total > 1)
    {
        let names = problem.trials.iter().take(MAX_NAMES);
        let mut names =
            Vec::from_iter(names.map(|it| it.name(report.conditions.epochs))).join(", ");
        if let more @ 1.. = problem.trials.len().saturating_sub(MAX_NAMES) {
            names += &format!(" and {more} more");
        }
        lines.push(one_line(&format!(
            "{} ({}): {names}",
            problem.count(),
            problem.reason
        )));
        let message = problem
            .common_message()
            .filter(|_| problem.trials.iter().all(|it| is_shared_fault(it)));
        lines.extend(message.map(|message| format!("     {}", one_line(&plain(message)))));
    }
    lines.extend(report.figures().into_iter().chain(report.notes()));
    lines.push(format!(
        "{}, {} in all\n",
        report.summary.tally(),
        report.summary.total
    ));
    lines.join("\n")
}
