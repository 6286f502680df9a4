//! `--replay --regrade`: a recorded trial under today's tests.

use anyhow::{Context, Result};
use nexus_base::{Cause, Folder, signals};
use nexus_environment::Reservation;
use nexus_record::bundle::{Bundle, JOURNAL_FOLDER};
use nexus_trial::formats::harbor::{self, Worker};
use nexus_trial::regrade::Regrader;
use nexus_trial::snapshot::stored::NewSnapshots;
use nexus_trial::{
    AgentRun, Checks, HarborTask, ImageId, Provenance, TASK_FILE, TrialRecord, TrialSpec, stored,
};

use super::context::SuiteRun;
use super::freshness;
use crate::report::{self, Status, TrialReport};
use crate::selection::Case;

/// Whether it is one of a task's files that a regrade may find changed. `task.toml` is looked into.
pub fn is_of_grading(path: &str) -> bool {
    path == TASK_FILE || harbor::is_of_tests(path)
}

fn open(suite: &SuiteRun, case: &Case, trial: &Folder) -> Result<Regrader> {
    let store = suite.store.context("--regrade needs --replay")?;
    Regrader::open(trial, store.folder_of(case)?, suite.options.max_snapshot)
}

/// `old` is the record in `folder`, with its replayed runs.
pub fn task(
    suite: &SuiteRun,
    (case, task): (&Case, &HarborTask),
    (folder, old): (&Folder, TrialRecord),
    trial: &mut TrialReport,
) -> Result<TrialRecord> {
    trial.note_recorded_grade(&old);
    let (regrader, host) = (open(suite, case, folder)?, suite.task_host(case)?);
    let (mut spec, image, _) = harbor::spec(&host, task, Worker::Nobody)?;
    let then = old.provenance.clone().unwrap_or_default();
    let mut differences = differences_in_machine(suite, &then, Some(image));
    if regrader.index.settings != Some(task.digest_of_settings(old.by_oracle)?) {
        differences.push(format!("{TASK_FILE} has changed in more than its grading"));
    }
    freshness::refuse(suite, case, &differences)?;

    let soundness = &suite.soundness[&case.id];
    soundness.lend_reference(&host, task, &mut spec);
    spec.folder = Some(suite.folder_of(case, trial.result.epoch));
    let _memory = Reservation::take(spec.footprint())?;
    let mut record = regrader.task((&host, task), spec, old)?;
    if let Some(fault) = record.fault.take() {
        trial.show(&record);
        return Err(fault);
    }
    soundness.after_trial(&host, task, &mut record)?;
    if suite.options.update && record.error.is_none() && signals::caught().is_none() {
        let files = case
            .contents()?
            .filtered(|path| harbor::bears_on_trial(path, record.by_oracle));
        record.provenance = Some(
            then.with_files(files)
                .storable(&suite.settings.grants.secrets()),
        );
        let tests = (
            (&task.folder, &task.parts_of_tests()[..]),
            record.reward().0.pass,
        );
        let snapshots = NewSnapshots::regraded(regrader.index, tests, &suite.terms(&record));
        suite.update(case, folder, &snapshots, &|| {
            stored::write_record(&record, &folder.path())
        });
    }
    Ok(record)
}

/// `specs` are today's case, and the same with no agent. `run` was replayed from `bundle`.
pub fn case(
    suite: &SuiteRun,
    (case, specs): (&Case, (TrialSpec, TrialSpec)),
    (bundle, then): (&Bundle, &Provenance),
    (run, checks): (AgentRun, Checks),
    trial: &mut TrialReport,
) -> Result<TrialRecord> {
    let regrader = open(suite, case, &bundle.folder)?;
    trial.result.recorded = Some(report::Grade::of_pass(regrader.index.passed));
    let mut differences = differences_in_machine(suite, then, suite.command.image.clone());
    if then.workspace.is_some() && suite.command.workspace.is_none() {
        differences.push("it had --workspace, which a regrade needs too".to_owned());
    }
    freshness::refuse(suite, case, &differences)?;
    let record = regrader.case(specs, run, checks)?;
    let [step] = &record.steps[..] else {
        return Ok(record);
    };
    let (status, cause) = report::conclusion(&step.outcomes);
    let is_graded = record.fault.is_none() && !cause.is_some_and(Cause::is_left_out);
    if suite.options.update && is_graded && signals::caught().is_none() {
        let (folder, parts) = (
            case.open()?,
            [nexus_record::bundle::TESTS_FOLDER.to_owned()],
        );
        let (terms, path) = (suite.terms(&record), bundle.folder.path());
        let snapshots = NewSnapshots::regraded(
            regrader.index,
            ((&folder, &parts), status == Status::Passed),
            &terms,
        );
        let provenance = then.with_files(case.contents()?.filtered(freshness::is_unread));
        suite.update(case, &bundle.folder, &snapshots, &|| {
            step.checks.store(&path)?;
            provenance.store(&path.join(JOURNAL_FOLDER), &terms.secrets)
        });
    }
    Ok(record)
}

/// A snapshot means nothing over another image, or with its working folder elsewhere.
fn differences_in_machine(
    suite: &SuiteRun,
    then: &Provenance,
    image: Option<ImageId>,
) -> Vec<String> {
    let machine = |of: &Provenance, image| Provenance {
        image,
        flags: of
            .flags
            .clone()
            .into_iter()
            .filter(|(flag, _)| flag == "--workdir")
            .collect(),
        ..Provenance::default()
    };
    machine(then, then.image.clone()).differences(&machine(suite.command, image))
}
