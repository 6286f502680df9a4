//! One run's reports: `report.json` with all that Go Nexus writes, summaries, JUnit XML and a page.

mod data;
mod folders;
pub mod html;
mod junit;
mod markdown;
mod patch;
mod result;
mod scores;
mod summary;
mod terminal;
mod transcript;
mod trial;
pub mod wording;

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use nexus_base::{output, staging, stderr};

pub use self::data::{Conditions, Report, SCHEMA_VERSION};
pub use self::folders::{JSON_FILE, TRIALS_FILE, folders_with, is_unfinished, new_folder, runs_at};
pub use self::result::{CaseResult, Standing, Status, conclusion};
use self::scores::Scores;
pub use self::scores::Summary;
pub use self::terminal::Ticker;
pub use self::trial::{Printout, TrialReport};

/// Writes the reports.
pub fn publish(folder: &Path, conditions: Conditions, trials: &[TrialReport]) -> Result<Report> {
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
        ("summary.txt", terminal::whole(&report)),
        ("summary.md", markdown::render(&report)),
        ("junit.xml", junit::render(&report)?),
        ("report.html", html::of_report(&report, trials)?),
    ] {
        staging::replace_file(&folder.join(name), &content)?;
    }
    // Last, since it marks the folder as a finished run.
    staging::replace_json(&folder.join(JSON_FILE), &report)?;
    Ok(report)
}

impl Report {
    /// Prints what the run comes to, and says whether every trial passed.
    pub fn announce(&self, folder: &Path) -> Result<bool> {
        output::stdout(terminal::ending(self).as_bytes())?;
        stderr::say(format_args!("report: {}", folder.join(JSON_FILE).display()));
        Ok(self.has_passed())
    }

    pub fn has_passed(&self) -> bool {
        self.summary.passed == self.summary.total
    }
}
