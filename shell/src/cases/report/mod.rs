//! One run's reports: `report.json` with all that Go Nexus writes, a summary, JUnit XML and a page.

pub mod html;
mod junit;
mod scores;
mod summary;
mod transcript;
mod trial;

use std::fs;
use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::scores::Scores;
pub use self::scores::{Summary, mean};
pub use self::transcript::Transcript;
pub use self::trial::{CaseResult, Printout, Section, Status, Trial, conclusion};
use crate::env::variable;
use crate::failure::Cause;
use crate::provenance::Provenance;
use crate::shard::Shard;
use crate::{bundle, output, stderr, text};

pub const JSON_FILE: &str = "report.json";
pub const TRIALS_FILE: &str = "trials.jsonl";
pub const SCHEMA_VERSION: &str = "1";

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: String,
    #[serde(default)]
    generated_at: Timestamp,
    #[serde(default)]
    pub run_id: String,
    #[serde(flatten)]
    pub conditions: Conditions,
    pub summary: Summary,
    #[serde(skip_deserializing)]
    scores: Scores,
    /// One for each trial.
    pub cases: Option<Vec<CaseResult>>,
}

/// What a run's trials have in common.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub mode: String,
    /// Who worked on the tasks, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// As `--model` gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub epochs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// A digest of the ids that the shards share out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// What the command line said of every trial. Earlier releases wrote none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

impl Report {
    /// `path` is a report's own file, or its folder.
    pub fn load(path: &Path) -> Result<Self> {
        ensure!(
            !is_unfinished(path),
            "the run in {} is unfinished; finish it with --resume, or remove it",
            path.display()
        );
        let path = if path.is_dir() {
            path.join(JSON_FILE)
        } else {
            path.to_owned()
        };
        let mut report: Self = serde_json::from_str(&text::read_file(&path, usize::MAX)?)
            .with_context(|| format!("{} is not a report", path.display()))?;
        ensure!(
            report.schema_version == SCHEMA_VERSION,
            "{} has schema_version {:?}, not {SCHEMA_VERSION:?}",
            path.display(),
            report.schema_version
        );
        report.conditions.epochs = report.conditions.epochs.max(1);
        report
            .cases
            .iter_mut()
            .flatten()
            .for_each(CaseResult::upgrade);
        Ok(report)
    }

    /// Refuses the report of a run that a signal stopped.
    pub fn into_finished(self) -> Result<Self> {
        let is_whole = self
            .results()
            .iter()
            .all(|trial| trial.cause != Some(Cause::Signal));
        ensure!(
            is_whole,
            "a signal stopped the run {}; finish it with --resume, or remove it",
            self.run_id
        );
        Ok(self)
    }

    pub fn results(&self) -> &[CaseResult] {
        self.cases.as_deref().unwrap_or_default()
    }
}

pub fn is_unfinished(run: &Path) -> bool {
    run.join(TRIALS_FILE).exists() && !run.join(JSON_FILE).exists()
}

/// The runs that a path stands for, oldest first: itself, or else those in it, finished or not.
pub fn runs_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() || path.join(JSON_FILE).exists() || is_unfinished(path) {
        return Ok(vec![path.to_owned()]);
    }
    let runs = folders_with(path, &[JSON_FILE, TRIALS_FILE]);
    ensure!(!runs.is_empty(), "there is no report in {}", path.display());
    Ok(runs)
}

/// Those that have any of the files, by name.
pub fn folders_with(reports: &Path, files: &[&str]) -> Vec<PathBuf> {
    let runs = reports
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut runs: Vec<_> = runs
        .filter(|run| files.iter().any(|file| run.join(file).exists()))
        .collect();
    runs.sort();
    runs
}

/// Creates a folder that is named for the time, and that no other run shares.
pub fn new_folder(reports: &Path) -> Result<PathBuf> {
    let failed = || {
        format!(
            "cannot create a report folder in {}; set --report-dir",
            reports.display()
        )
    };
    fs::create_dir_all(reports).with_context(failed)?;
    let run_id = Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
    let mut folder = reports.join(&run_id);
    for repeat in 2.. {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                folder = reports.join(format!("{run_id}-{repeat:03}"))
            }
            created => return created.with_context(failed).map(|()| folder),
        }
    }
    anyhow::bail!(failed())
}

/// Writes the reports, prints the summary, and says whether every trial passed.
pub fn publish(folder: &Path, conditions: Conditions, trials: &[Trial]) -> Result<bool> {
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
        cases: Some(results.into_iter().cloned().collect()),
    };
    for (name, content) in [
        ("summary.txt", summary::render(&report, false)),
        ("junit.xml", junit::render(&report)?),
        ("report.html", html::of_report(&report, trials)?),
    ] {
        bundle::replace_file(&folder.join(name), &content)?;
    }
    // Last, since it marks the folder as a finished run.
    bundle::replace_json(&folder.join(JSON_FILE), &report)?;
    let colour = std::io::stdout().is_terminal() && variable("NO_COLOR").is_none();
    output::stdout(summary::render(&report, colour).as_bytes())?;
    stderr::say(format_args!("report: {}", folder.join(JSON_FILE).display()));
    Ok(report.summary.passed == report.summary.total)
}
