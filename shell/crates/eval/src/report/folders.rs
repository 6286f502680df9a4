//! The folders of runs, in which reports lie.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nexus_base::paths;

pub const JSON_FILE: &str = "report.json";
pub const TRIALS_FILE: &str = "trials.jsonl";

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

/// The runs' folders that have any of the files, by name.
pub fn folders_with(reports: &Path, files: &[&str]) -> Vec<PathBuf> {
    let runs = paths::entries(reports).map(|entry| entry.path());
    let mut runs: Vec<_> = runs
        .filter(|run| files.iter().any(|file| run.join(file).exists()))
        .collect();
    runs.sort();
    runs
}

/// Creates a folder that is named for the time, and that no other run shares.
pub fn new_folder(reports: &Path) -> Result<PathBuf> {
    let shown = reports.display();
    let failed = || format!("cannot create a report folder in {shown}; set --report-dir");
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
