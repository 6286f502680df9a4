//! `summary.md`, for a job's summary or a pull request.

use nexus_base::shorten;

use super::data::Report;
use super::result::CaseResult;
use super::summary::Problem;
use super::wording::{MARKDOWN_MARK, code_span};

/// These keep it under the 65,536 characters that GitHub allows a comment.
const MAX_PROBLEMS: usize = 8;
const MAX_TRIALS: usize = 10;
const MAX_TEXT_BYTES: usize = 300;

pub fn render(report: &Report) -> String {
    let mut text = format!("{MARKDOWN_MARK}\n## {}\n\n", report.summary.tally());
    let agent = report
        .conditions
        .label()
        .map(|label| format!("agent {}", brief(&label)));
    let facts = agent
        .into_iter()
        .chain(report.figures())
        .chain(report.notes());
    text.extend(facts.map(|fact| format!("- {fact}\n")));
    let problems = report.problems();
    for problem in problems.iter().take(MAX_PROBLEMS) {
        text += &section(problem, report.conditions.epochs);
    }
    if problems.len() > MAX_PROBLEMS {
        text += "\n`report.html` has the rest.\n";
    }
    text
}

fn section(problem: &Problem, epochs: u32) -> String {
    let mut text = format!("\n### {}: {}\n\n", problem.count(), brief(&problem.reason));
    let common = problem
        .common_message()
        .filter(|_| problem.trials.len() > 1);
    text.extend(common.map(|message| brief(message) + "\n\n"));
    let item = |trial: &&CaseResult| {
        let own = trial.fault().filter(|_| common.is_none());
        let message = own.map(|fault| format!(": {}", brief(&fault.message)));
        format!(
            "- {}{}\n",
            brief(&trial.name(epochs)),
            message.unwrap_or_default()
        )
    };
    text.extend(problem.trials.iter().take(MAX_TRIALS).map(item));
    if let more @ 1.. = problem.trials.len().saturating_sub(MAX_TRIALS) {
        text += &format!("- and {more} more\n");
    }
    text
}

fn brief(text: &str) -> String {
    let mut text = text.to_owned();
    shorten(&mut text, MAX_TEXT_BYTES);
    code_span(&text.replace('\n', " "))
}
