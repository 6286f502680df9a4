//! `nexus eval view`: a recording as the report's page shows it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, output, paths, stderr};
use nexus_grading::{AssertionResult, Checks};
use nexus_record::bundle::{FINDINGS_FILE, JOURNAL_FOLDER};
use nexus_record::journal::{HEADER_FILE, Journal, RunEnd};
use nexus_record::wire::{CheckResult, Findings};
use nexus_trial::{TRIAL_FILE, stored};

use crate::report::{self, TrialReport, html};
use crate::{run_log, selection};

/// How deep a trial lies in the folder of `--record`.
const MAX_DEPTH: usize = selection::MAX_DEPTH + 2;
const USUAL_FILE: &str = "recording.html";

pub fn view(recording: &Path, case: Option<&str>, out: Option<PathBuf>) -> Result<()> {
    let path = paths::expand_home(recording);
    let path = report::folders_with(&path, &[report::TRIALS_FILE])
        .pop()
        .unwrap_or(path);
    let top = Folder::open(&path)?;
    let mut trials = Vec::new();
    if top.has(report::TRIALS_FILE) {
        let is_wanted = |trial: &TrialReport| case.is_none_or(|id| trial.result.case_id == id);
        trials.extend(run_log::read(&path, html::MAX_TRIAL_BYTES, is_wanted)?.into_values());
        let share = html::share(trials.len());
        trials.iter_mut().for_each(|trial| trial.trim(share));
    } else {
        let found = recordings_in(case.map_or(top.clone(), |id| top.join(id)), MAX_DEPTH);
        for folder in &found {
            trials
                .push_mut(show(folder)?)
                .trim(html::share(found.len()));
        }
    }
    ensure!(
        !trials.is_empty(),
        "there is no such recording in {}; make one with --record",
        path.display()
    );

    let page = html::of_recordings(&trials)?;
    let usual = || std::io::stdout().is_terminal().then(|| USUAL_FILE.into());
    match out.or_else(usual) {
        Some(file) => {
            std::fs::write(&file, page)
                .with_context(|| format!("cannot write {}", file.display()))?;
            stderr::say(format_args!("page: {}", file.display()));
        }
        None => output::stdout(page.as_bytes())?,
    }
    Ok(())
}

/// Looks at most `depth` folders down.
pub fn recordings_in(folder: Folder, depth: usize) -> Vec<Folder> {
    if folder.has(TRIAL_FILE) || folder.join(JOURNAL_FOLDER).has(HEADER_FILE) {
        return vec![folder];
    }
    if depth == 0 {
        return Vec::new();
    }
    let inner = folder.subfolders().into_iter();
    inner
        .flat_map(|name| recordings_in(folder.join(name), depth - 1))
        .collect()
}

fn show(folder: &Folder) -> Result<TrialReport> {
    let mut trial = TrialReport::named(&folder.path().display().to_string(), 1);
    let mut add_run = |title: &str, bundle: &Folder| {
        let Journal { lines, .. } = Journal::load(&bundle.join(JOURNAL_FOLDER))?;
        trial.add_run(title, &[], &lines);
        anyhow::Ok(lines)
    };
    if folder.has(TRIAL_FILE) {
        let record = stored::load(folder)?;
        stored::runs(&record, folder)
            .try_for_each(|(title, run)| add_run(title, &run).map(drop))?;
        trial.show(&record);
        let outcome = trial.take_reward(&record);
        trial.conclude(vec![outcome]);
        return Ok(trial);
    }
    let lines = add_run("", folder)?;
    let checks = Checks::load(folder)?;
    trial.show_checks(&checks);
    trial.show_verdicts(&checks);
    let outcome = RunEnd::of(&lines)
        .and_then(|end| end.error)
        .as_ref()
        .map(AssertionResult::of_failure);
    let mut outcomes = Vec::from_iter(outcome);
    if folder.has(FINDINGS_FILE) {
        let Findings { checks, .. } = folder.json(FINDINGS_FILE)?;
        outcomes.extend(checks.into_iter().map(
            |CheckResult {
                 kind,
                 pass,
                 message,
             }| AssertionResult {
                kind,
                pass,
                message,
                ..AssertionResult::default()
            },
        ));
    }
    trial.conclude(outcomes);
    Ok(trial)
}
