//! One trial of a Harbor task. Running it gives a record, replaying it loads one, and the grade comes
//! from the record alone.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, signals, stderr};
use nexus_environment::Reservation;
use nexus_grading::AssertionResult;
use nexus_record::RunInput;
use nexus_record::bundle::Bundle;
use nexus_trial::formats::harbor::{self, Lacks, Worker, bears_on_trial};
use nexus_trial::regrade::refusal;
use nexus_trial::snapshot::stored::{NewSnapshots, Tests};
use nexus_trial::{
    HarborTask, ImageId, Provenance, ServiceRecord, Shortfall, TrialRecord, driver, stored,
};

use super::context::RunContext;
use super::freshness;
use super::regrading::{self, Regrade};
use super::store::NewTrial;
use crate::case::Case;
use crate::report::TrialReport;

pub fn grade(
    context: &RunContext,
    case: &Case,
    trial: &mut TrialReport,
) -> Result<Vec<AssertionResult>> {
    let task = HarborTask::read(case.open()?)?;
    let record = if context.options.live {
        run(context, case, &task, trial)?
    } else {
        replay(context, case, &task, trial)?
    };
    Ok(vec![trial.take_reward(&record)])
}

/// Runs the trial. An error means that nothing came of it that is worth recording.
pub fn run(
    context: &RunContext,
    case: &Case,
    task: &HarborTask,
    trial: &mut TrialReport,
) -> Result<TrialRecord> {
    let launch = context.launch()?;
    let input = context.agent.config().map(|(config, path)| RunInput {
        program: context.agent.program().map(|it| it.name()),
        config: config.to_owned(),
        config_path: path.map(String::from),
        overlay: true,
        default_role: context.options.model.clone(),
        label: Some(case.id.clone()),
        ..RunInput::default()
    });
    let (host, soundness) = (context.task_host(case)?, &context.soundness[&case.id]);
    let worker = input.as_ref().map_or(Worker::Solution, |input| {
        Worker::Agent(input, launch.as_ref())
    });
    let (mut spec, image, lacks) = harbor::spec(&host, task, worker)?;
    announce(case, &lacks);
    context.keep_evidence(&mut spec, case, trial.result.epoch);
    soundness.lend_reference(&host, task, &mut spec);
    let _memory = Reservation::take(spec.footprint())?;
    soundness.before_trial(&host, task, worker)?;
    let path = context
        .command
        .image
        .as_ref()
        .and_then(|image| image.path.clone());
    let mut provenance = Provenance {
        config: input
            .map(|input| context.config_digest(&input))
            .transpose()?
            .flatten(),
        files: Some(case.contents()?),
        workspace: None,
        image: Some(ImageId { path, ..image }),
        judge: None,
        ..context.command.clone()
    };
    let mut record = driver::run(spec);
    // A try of the task must not have to share the machine with what is left of this trial.
    record.environment = None;
    trial.show(&record);
    record.fault.take().map_or(Ok(()), Err)?;
    for remark in record.services.iter().filter_map(ServiceRecord::remark) {
        stderr::warn(format_args!("{}: {remark}", case.id));
    }
    soundness.after_trial(&host, task, &mut record)?;
    ensure!(signals::caught().is_none(), "it was not finished");

    provenance.named = record.named_files(context.reader);
    trial.result.provenance = Some(provenance.condensed());
    if context.store.is_some() {
        let files = provenance
            .files
            .as_ref()
            .map(|files| files.filtered(|path| bears_on_trial(path, record.by_oracle)));
        let secrets = context.settings.grants.secrets();
        record.provenance = Some(provenance.with_files(files).storable(&secrets));
        let (epoch, write) = (trial.result.epoch, &|folder: &Path| {
            stored::write_steps(&record, folder)
        });
        let settings = Some(task.digest_of_settings(record.by_oracle)?);
        let tests = Tests {
            case: &task.folder,
            parts: &task.parts_of_tests(),
            passed: record.reward().0.pass,
            cause: record.cause,
        };
        let snapshots = NewSnapshots::new(
            record.snapshots(),
            settings,
            &tests,
            &context.terms(&record),
        );
        trial.note_lack(&snapshots);
        context.record(&NewTrial {
            snapshots: Some(&snapshots),
            case,
            epoch,
            provenance: &provenance,
            is_left_out: record.error.is_some(),
            write,
        });
    }
    Ok(record)
}

/// Warns of all that the task does not get. What many tasks share is told of once.
fn announce(
    case: &Case,
    Lacks {
        omissions,
        shortfalls,
    }: &Lacks,
) {
    static TOLD: Mutex<BTreeSet<Shortfall>> = Mutex::new(BTreeSet::new());
    for omission in omissions {
        stderr::warn(format_args!("{}: {omission}", case.id));
    }
    for shortfall in shortfalls
        .iter()
        .filter(|it| TOLD.lock().is_ok_and(|mut told| told.insert(**it)))
    {
        stderr::warn(format_args!(
            "{}, and perhaps others: {}",
            case.id,
            shortfall.describe()
        ));
    }
}

fn replay(
    context: &RunContext,
    case: &Case,
    task: &HarborTask,
    trial: &mut TrialReport,
) -> Result<TrialRecord> {
    let store = context
        .store
        .context("a task holds no recording; pass --live, or --replay with what --record wrote")?;
    let open = |folder: &Folder| {
        let record = stored::load(folder)?;
        let recorded = stored::recorded(&record, folder)?;
        let unchecked = freshness::verify_files(context, case, &recorded, |path| {
            bears_on_trial(path, record.by_oracle)
                && !(context.options.regrade && regrading::is_of_grading(path))
        })?;
        anyhow::Ok((record, recorded, unchecked))
    };
    let fit =
        |folder: &Folder| freshness::fit(context, open(folder).map(|(_, recorded, _)| recorded));
    let folder = store.find(case, trial.result.epoch, fit)?;
    let (mut record, recorded, unchecked) = open(&folder)?;
    stored::load_verifier_calls(&mut record, &folder)?;
    trial.unchecked = unchecked;
    trial.result.provenance = Some(recorded.provenance.with_files(case.contents()?).condensed());
    let is_regraded = context.options.regrade && record.error.is_none();
    if is_regraded {
        trial.note_recorded_grade(&record);
        record.steps.append(&mut record.unreached);
    }
    let runs = Vec::from_iter(stored::runs(&record, &folder).map(|(_, run)| run));
    for (step, run) in record
        .steps
        .iter_mut()
        .filter(|it| it.has_recording)
        .zip(runs)
    {
        let recorded = Bundle::read(run)?;
        let input = RunInput {
            label: Some(case.id.clone()),
            ..recorded.input()?
        };
        step.run = Some(freshness::replay(
            context,
            case,
            recorded.recording()?,
            &recorded.folder.path(),
            &input,
        )?);
    }
    if is_regraded {
        let (epoch, folder) = (trial.result.epoch, &folder);
        let regraded = Regrade {
            context,
            case,
            epoch,
            folder,
        }
        .task(task, record);
        record =
            regraded.map_err(|error| refusal(error, trial.result.was_recorded_with_nothing()))?;
    }
    record
        .steps
        .iter_mut()
        .for_each(|step| step.conduct.accept(&context.settings.trusted));
    trial.show(&record);
    Ok(record)
}
