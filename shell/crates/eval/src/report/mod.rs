//! One run's reports: `report.json` with all that Go Nexus writes, a summary, JUnit XML and a page.

mod data;
mod folders;
pub mod html;
mod junit;
mod scores;
mod summary;
mod transcript;
mod trial;

use std::io::IsTerminal;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use nexus_base::{output, staging, stderr, variable};

pub use self::data::{Conditions, Report, SCHEMA_VERSION};
pub use self::folders::{JSON_FILE, TRIALS_FILE, folders_with, is_unfinished, new_folder, runs_at};
use self::scores::Scores;
pub use self::scores::{Summary, mean};
pub use self::trial::{CaseResult, Printout, Standing, Status, TrialReport, conclusion};

/// Writes the reports, prints the summary, and says whether every trial passed.
pub fn publish(folder: &Path, conditions: Conditions, trials: &[TrialReport]) -> Result<bool> {
    let results: Vec<_> = trials.iter().map(|trial| &trial.result).collect();
    let scores = Scores::of(&results);
    let report = Report {
        schema_version: SCHEMA_VERSION.to_owned(),
        generated_at: Timestamp::now(),
        run_id: folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        conditions,
        summary: scores.all.trials,
        scores,
        price_tables: results
            .iter()
            .flat_map(|it| it.price_tables.clone())
            .collect(),
        cases: Some(results.into_iter().cloned().collect()),
    };
    for (name, content) in [
        ("summary.txt", summary::render(&report, false)),
        ("junit.xml", junit::render(&report)?),
        ("report.html", html::of_report(&report, trials)?),
    ] {
        staging::replace_file(&folder.join(name), &content)?;
    }
    // Last, since it marks the folder as a finished run.
    staging::replace_json(&folder.join(JSON_FILE), &report)?;
    let colour = std::io::stdout().is_terminal() && variable("NO_COLOR").is_none();
    output::stdout(summary::render(&report, colour).as_bytes())?;
    stderr::say(format_args!("report: {}", folder.join(JSON_FILE).display()));
    Ok(report.summary.passed == report.summary.total)
}
