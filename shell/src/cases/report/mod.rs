//! One run's reports: `report.json` as Go Nexus writes it, a summary, JUnit XML and a page.

mod html;
mod junit;
mod transcript;

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use transcript::Transcript;

use super::assertions::AssertionResult;
use super::grade::Graded;
use crate::stderr::one_line;

pub const JSON_FILE: &str = "report.json";
pub const SCHEMA_VERSION: &str = "1";

/// `Case` is borrowed when a report is written, and owned when one is read.
#[derive(Serialize, Deserialize)]
pub struct Report<Case> {
    pub schema_version: String,
    #[serde(default)]
    generated_at: Timestamp,
    #[serde(default)]
    pub run_id: String,
    #[serde(default)]
    mode: String,
    pub summary: Summary,
    pub cases: Option<Vec<Case>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseResult {
    pub case_id: String,
    pub pass: bool,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub assertions: Option<Vec<AssertionResult>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, u64>,
}

impl CaseResult {
    pub fn outcomes(&self) -> &[AssertionResult] {
        self.assertions.as_deref().unwrap_or_default()
    }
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

pub fn write<'a>(
    folder: &Path,
    mode: &str,
    graded: &'a [Graded],
) -> Result<Report<&'a CaseResult>> {
    let passed = graded.iter().filter(|case| case.result.pass).count();
    let report = Report {
        schema_version: SCHEMA_VERSION.to_owned(),
        generated_at: Timestamp::now(),
        run_id: folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        mode: mode.to_owned(),
        summary: Summary {
            total: graded.len(),
            passed,
            failed: graded.len() - passed,
        },
        cases: Some(graded.iter().map(|case| &case.result).collect()),
    };
    for (name, content) in [
        (JSON_FILE, serde_json::to_string_pretty(&report)? + "\n"),
        ("summary.txt", report.summary_text(false)),
        ("junit.xml", junit::render(graded)?),
        ("report.html", html::render(&report, graded)?),
    ] {
        let path = folder.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(report)
}

impl Report<&CaseResult> {
    pub fn summary_text(&self, colour: bool) -> String {
        let mut text = String::new();
        for case in self.cases.iter().flatten() {
            let (word, shade) = if case.pass {
                ("PASS", 32)
            } else {
                ("FAIL", 31)
            };
            let word = if colour {
                format!("\x1b[{shade}m{word}\x1b[0m")
            } else {
                word.to_owned()
            };
            text += &format!("{word} {}\n", one_line(&case.case_id));
            for outcome in case
                .outcomes()
                .iter()
                .filter(|outcome| !outcome.pass || outcome.skipped || outcome.partly_skipped)
            {
                text += &format!("     {}: {}\n", outcome.kind, one_line(&outcome.message));
            }
        }
        let Summary {
            total,
            passed,
            failed,
        } = self.summary;
        text + &format!("{passed} passed, {failed} failed, {total} in all\n")
    }
}
