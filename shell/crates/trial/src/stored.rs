//! A record on disk. A request's and a case's is the bundle of their one run. A task's is
//! `trial.json`, with such a bundle for each step's agent in `step-<number>/`, and the journal of
//! its tests' model calls in `verifier-<number>.jsonl`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, staging};
use nexus_record::bundle::{Bundle, FINDINGS_FILE, JOURNAL_FOLDER};
use nexus_record::journal::{FORMAT, Journal, RunEnd, format_2};

use crate::provenance::{Contents, Provenance, Recorded};
use crate::record::TrialRecord;
use crate::verifier_models::VerifierCalls;

pub const TRIAL_FILE: &str = "trial.json";

pub fn load(folder: &Folder) -> Result<TrialRecord> {
    let mut record: TrialRecord = folder.json(TRIAL_FILE)?;
    ensure!(
        record.format <= FORMAT,
        "a newer nexus wrote {}; upgrade nexus",
        folder.path().display()
    );
    if record.format <= format_2::FORMAT
        && let Some((_, last)) = runs(&record, folder).last()
    {
        let end = RunEnd::of(&Journal::load(&last.join(JOURNAL_FOLDER))?.lines);
        let cause = end.and_then(|end| Some(end.error?.cause));
        record.cause = cause.filter(|cause| cause.is_left_out() == record.error.is_some());
    }
    Ok(record)
}

/// What a record says of its making. `folder` is the one that it was loaded from.
pub fn recorded(record: &TrialRecord, folder: &Folder) -> Result<Recorded> {
    let mut provenance = record.provenance.clone().unwrap_or_default();
    if record.provenance.is_none() {
        provenance.files = Some(Contents::of_files(record.files.clone()));
        for (_, run) in runs(record, folder) {
            let of_step =
                Recorded::load(&run, &Journal::load(&run.join(JOURNAL_FOLDER))?)?.provenance;
            provenance.named.extend(of_step.named);
            provenance.image = of_step.image;
        }
    }
    Ok(Recorded {
        provenance,
        has_digests: true,
    })
}

fn folder_of_step(index: usize) -> String {
    format!("step-{}", index + 1)
}

/// Each step's name, with its agent's recording.
pub fn runs<'a>(
    record: &'a TrialRecord,
    folder: &Folder,
) -> impl Iterator<Item = (&'a str, Folder)> {
    let recorded = record
        .steps
        .iter()
        .enumerate()
        .filter(|(_, step)| step.has_recording);
    recorded.map(|(index, step)| (step.name.as_str(), folder.join(folder_of_step(index))))
}

/// Writes a task's record. Its provenance must be fit to store.
pub fn write_steps(record: &TrialRecord, folder: &Path) -> Result<()> {
    for (index, (_, run)) in record.live_runs().enumerate() {
        let name = folder_of_step(index);
        run.write_bundle(&name, &folder.join(&name))?;
    }
    write_record(record, folder)
}

pub fn write_record(record: &TrialRecord, folder: &Path) -> Result<()> {
    for (index, step) in record.steps.iter().enumerate() {
        if let Some(calls) = &step.verifier_calls {
            let (path, write) = (folder.join(verifier_file(index)), |mut file: &File| {
                Ok(file.write_all(calls.journal.as_bytes())?)
            });
            staging::replace_file_with(&path, Permissions::from_mode(0o666), write)?;
        }
    }
    staging::replace_json(&folder.join(TRIAL_FILE), record)
}

fn verifier_file(index: usize) -> String {
    format!("verifier-{}.jsonl", index + 1)
}

/// Gives a loaded record its tests' model calls.
pub fn load_verifier_calls(record: &mut TrialRecord, folder: &Folder) -> Result<()> {
    for (index, step) in record.steps.iter_mut().enumerate() {
        let name = verifier_file(index);
        if step.verifier_cost.is_some() && folder.has(&name) {
            let lines = Journal::read_events(
                &mut folder.file(&name, usize::MAX)?,
                &folder.path().join(&name),
            )?;
            step.verifier_calls = Some(VerifierCalls {
                lines,
                ..VerifierCalls::default()
            });
        }
    }
    Ok(())
}

/// Writes a request's or a case's record, as a bundle of this name.
pub fn write_run(
    record: &TrialRecord,
    provenance: &Provenance,
    name: &str,
    folder: &Path,
) -> Result<()> {
    let (run, live) = record
        .live_runs()
        .next()
        .context("there is no run to store")?;
    live.write_bundle(name, folder)?;
    provenance.store(&folder.join(JOURNAL_FOLDER), &live.secrets)?;
    // A replay cannot find these again.
    if let Some(extension) = &run.response.extension {
        staging::replace_json(&folder.join(FINDINGS_FILE), &extension.findings)?;
    }
    record
        .steps
        .iter()
        .try_for_each(|step| step.checks.store(folder))
}

/// The provenance of the record in a folder, if that says something of its agent.
pub fn graded_provenance(folder: Folder) -> Option<Provenance> {
    let recorded = if folder.has(TRIAL_FILE) {
        let record = load(&folder).ok().filter(|record| record.error.is_none())?;
        recorded(&record, &folder)
    } else {
        let bundle = Bundle::read(folder).ok().filter(Bundle::is_graded)?;
        Recorded::load(&bundle.folder, bundle.recording().ok()?)
    };
    Some(recorded.ok()?.provenance)
}

/// That of the record in a folder, or `None` in format 2.
pub fn provenance(trial: &Folder) -> Option<Provenance> {
    if trial.has(TRIAL_FILE) {
        load(trial).ok()?.provenance
    } else {
        Provenance::load(trial).ok()?
    }
}
