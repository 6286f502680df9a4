//! `nexus eval view`: a recording as the report's page shows it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, output, paths, stderr};
use nexus_grading::AssertionResult;
use nexus_record::bundle::FINDINGS_FILE;
use nexus_record::journal::RunEnd;
use nexus_record::wire::{CheckResult, Findings};
use nexus_trial::{CaseRecording, stored};

use crate::recordings::Stored;
use crate::report::{self, TrialReport, html};
use crate::run_log;
use crate::suite::{SUITE_FILE, file_name};

const USUAL_FILE: &str = "recording.html";

pub fn view(recording: &Path, case: Option<&str>, out: Option<PathBuf>) -> Result<()> {
    let path = paths::expand_home(recording);
    let path = report::folders_with(&path, &[report::TRIALS_FILE])
        .pop()
        .unwrap_or(path);
    let mut trials = Vec::new();
    if path.join(report::TRIALS_FILE).exists() {
        let is_wanted = |trial: &TrialReport| case.is_none_or(|id| trial.result.case_id == id);
        trials.extend(run_log::read(&path, html::MAX_TRIAL_BYTES, is_wanted)?.into_values());
        let share = html::share_of_view(trials.len());
        trials.iter_mut().for_each(|trial| trial.trim(share));
    } else {
        let found = match case {
            Some(id) => recordings_of(id, &path)?,
            None => Stored::all_at(&path)?,
        };
        for stored in &found {
            trials
                .push_mut(show(stored)?)
                .trim(html::share_of_view(found.len()));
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

/// A case's lie in a folder of its name, and a row's are files of its name.
fn recordings_of(id: &str, path: &Path) -> Result<Vec<Stored>> {
    let top = Folder::open(path)?;
    if top.has(id) {
        return Ok(Stored::all_in(top.join(id)));
    }
    // The id starts with the suite's folder, if that lies further down.
    let starts = id
        .match_indices('/')
        .map(|(at, _)| (&id[..at], &id[at + 1..]));
    let mut splits = [("", id)].into_iter().chain(starts);
    let (suite, row) = splits
        .find(|(suite, _)| top.join(suite).has(SUITE_FILE))
        .unwrap_or(("", id));
    let (mut found, file) = (
        Stored::all_in(top.join(suite)),
        format!("{}.{}", file_name(row), CaseRecording::EXTENSION),
    );
    found.retain(|stored| stored.path().ends_with(&file));
    Ok(found)
}

fn show(stored: &Stored) -> Result<TrialReport> {
    let (mut trial, runs) = (
        TrialReport::named(&stored.path().display().to_string(), 1),
        stored.runs()?,
    );
    runs.iter()
        .for_each(|run| trial.add_run(&run.step, &[], &run.journal.lines));
    if let Stored::Trial(folder) = stored {
        let mut record = stored::load(folder)?;
        stored::load_verifier_calls(&mut record, folder)?;
        trial.show(&record);
        let outcome = trial.take_reward(&record);
        trial.conclude(vec![outcome]);
        return Ok(trial);
    }
    let mut outcomes = Vec::new();
    for run in &runs {
        trial.show_checks(&run.checks);
        trial.show_verdicts(&run.checks);
        let failure = RunEnd::of(&run.journal.lines).and_then(|end| end.error);
        outcomes.extend(failure.as_ref().map(AssertionResult::of_failure));
    }
    if let Stored::Journal(folder) = stored
        && folder.has(FINDINGS_FILE)
    {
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
