//! One trial of a case: live or from its recording, and then stored.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nexus_base::{Deadline, Failure, Folder, paths, signals, staging, stderr};
use nexus_grading::{AssertionResult, Checks};
use nexus_host::run;
use nexus_record::RunInput;
use nexus_record::bundle::{self, Bundle, JOURNAL_FOLDER, TESTS_FOLDER, WORKSPACE_FOLDER};
use nexus_trial::regrade::refusal;
use nexus_trial::snapshot::stored::{NewSnapshots, SnapshotIndex, Tests};
use nexus_trial::{
    AgentRun, CaseFiles, CaseRules, Provenance, Reader, Recorded, TrialRecord, driver, go_journal,
    stored,
};

use super::context::RunContext;
use super::judge::ModelJudge;
use super::options::RunOptions;
use super::regrading::Regrade;
use super::store::NewTrial;
use super::{concealment, freshness};
use crate::report::{self, Standing, Status, TrialReport};
use crate::selection::Case;

pub fn grade(
    context: &RunContext,
    case: &Case,
    trial: &mut TrialReport,
) -> Result<Vec<AssertionResult>> {
    let (live, update) = (context.options.live, context.options.updates_cases());
    let folder = case.open()?;
    let files = CaseFiles::read(&folder)?;
    let own = own_recording(context, case, &folder)?;
    let fit = |stored: &Folder| freshness::fit(context, fresh(context, case, &folder, stored));
    let stored = context
        .store
        .filter(|_| !live)
        .map(|store| Bundle::read(store.find(case, trial.result.epoch, fit)?));
    let stored = stored.transpose()?;
    let recorded = stored.as_ref().unwrap_or(&own);
    let (input, contents) = (
        input_of(context, case, &folder, recorded)?,
        case.contents()?,
    );
    let rules = CaseRules {
        expected_error: files.expected_error,
        own: &own,
        is_updated: update,
        is_stored_apart: context.store.is_some(),
        judge: Box::new(ModelJudge::new(context, &input)),
    };

    let (mut record, provenance) = if live {
        let (config, settings) = (
            Reader::config(&input.config)?,
            concealment::settings_of(case, context.settings),
        );
        let mut spec = files.spec(input, rules, settings, &case.secrets())?;
        context.keep_evidence(&mut spec, case, trial.result.epoch);
        let record = driver::run(spec);
        let workspace = context.command.workspace.clone();
        let provenance = Provenance {
            config,
            named: record.named_files(context.reader),
            files: Some(contents.filtered(freshness::is_unread)),
            workspace: workspace.filter(|_| !folder.has(WORKSPACE_FOLDER)),
            ..context.command.clone()
        };
        record
            .live_runs()
            .for_each(|(_, live)| provenance.store_if_kept(live));
        (record, provenance)
    } else {
        let (run, provenance) = replay(context, case, recorded, input.clone(), trial)?;
        let checks = stored_checks(context, case, recorded);
        let is_left_out = matches!(&run.response.error, Some(it) if it.cause.is_left_out());
        let record = if context.options.regrade && files.runs_commands() && !is_left_out {
            let spec = files.spec(
                input,
                rules,
                concealment::settings_of(case, context.settings),
                &case.secrets(),
            )?;
            let (epoch, folder) = (trial.result.epoch, &recorded.folder);
            trial.result.recorded = SnapshotIndex::read(folder)
                .ok()
                .map(|it| Standing::of_case(it.passed, it.cause));
            let regraded = Regrade {
                context,
                case,
                epoch,
                folder,
            }
            .case(spec, &provenance, run, checks?);
            regraded.map_err(|error| refusal(error, trial.result.was_recorded_with_nothing()))?
        } else {
            driver::replay(
                run,
                files.verifier(rules),
                checks,
                &context.settings.trusted,
            )
        };
        (record, provenance)
    };
    trial.result.provenance = Some(provenance.with_files(contents).condensed());
    trial.show(&record);
    if let Some(fault) = record.fault.take() {
        return Err(match fault.downcast_ref::<Failure>() {
            Some(failure) => failure.cause.error(stderr::one_line(&failure.to_string())),
            None => fault,
        });
    }
    if signals::caught().is_none() && !context.options.regrade {
        let snapshots = snapshots_of(context, &folder, &record);
        snapshots.iter().for_each(|it| trial.note_lack(it));
        store(
            context,
            case,
            trial.result.epoch,
            &record,
            snapshots.as_ref(),
            &provenance,
            &own,
        );
    }
    let outcomes = record.steps.drain(..).flat_map(|step| step.outcomes);
    Ok(outcomes.collect())
}

fn input_of(
    context: &RunContext,
    case: &Case,
    folder: &Folder,
    recorded: &Bundle,
) -> Result<RunInput> {
    let RunOptions { live, model, .. } = context.options;
    let mut input = RunInput {
        label: Some(case.id.clone()),
        ..bundle::read_input(folder, recorded.run_header())?
    };
    if *live || model.is_some() {
        input.default_role.clone_from(model);
    }
    if let Some(extras) = input.extras.as_mut().filter(|_| *live && model.is_some()) {
        Arc::make_mut(extras).model = None;
    }
    Ok(input)
}

fn own_recording(context: &RunContext, case: &Case, folder: &Folder) -> Result<Bundle> {
    let (live, update) = (context.options.live, context.options.updates_cases());
    ensure!(
        !update || paths::resolve(&case.path).starts_with(paths::resolve(context.cases_dir)),
        "{} is a link out of the cases' folder, which --update does not write through; give its own folder as --cases-dir",
        case.path.display()
    );
    if update {
        staging::require_writable(&case.path)?;
    }
    match Bundle::read(folder.clone()) {
        // Recording again is the cure for a damaged recording, so one must not stand in its way.
        Err(_) if live && update => Ok(Bundle {
            folder: folder.clone(),
            journal: None,
        }),
        read => read,
    }
}

/// Whether a change to this file of the case's makes its recording stale.
fn is_compared(context: &RunContext, path: &str) -> bool {
    freshness::is_unread(path)
        && !(context.options.regrade && Path::new(path).starts_with(TESTS_FOLDER))
}

/// What a stored trial says of its making, unless it is stale.
fn fresh(context: &RunContext, case: &Case, folder: &Folder, stored: &Folder) -> Result<Recorded> {
    let bundle = Bundle::read(stored.clone())?;
    let recorded = Recorded::load(stored, bundle.recording()?)?;
    freshness::verify_files(context, case, &recorded, |it| is_compared(context, it))?;
    if let Some(header) = bundle.run_header() {
        freshness::verify_config(
            context,
            case,
            &recorded,
            header,
            &input_of(context, case, folder, &bundle)?,
        )?;
    }
    Ok(recorded)
}

fn replay(
    context: &RunContext,
    case: &Case,
    bundle: &Bundle,
    mut input: RunInput,
    trial: &mut TrialReport,
) -> Result<(AgentRun, Provenance)> {
    let recording = bundle.recording()?;
    if let Some(header) = bundle.run_header() {
        let recorded = Recorded::load(&bundle.folder, recording)?;
        freshness::warn_if_files_are_unknown(context, case, &recorded);
        trial.unchecked =
            freshness::verify_files(context, case, &recorded, |it| is_compared(context, it))?;
        // First, since a divergence says more of a change to the config.
        let run = freshness::replay(context, case, bundle, &input)?;
        freshness::verify_config(context, case, &recorded, header, &input)?;
        return Ok((run, recorded.provenance));
    }
    let recorded_inputs = go_journal::inputs(recording);
    if !recorded_inputs.is_empty() {
        input.inputs = recorded_inputs;
    }
    input.script = Some(go_journal::script(recording));
    ensure!(
        !input.inputs.is_empty(),
        "neither the journal nor {} holds an input",
        bundle::INPUTS_FILE
    );
    let (response, observed) = run::execute_alone(
        input,
        context.settings,
        Deadline::after(context.settings.timeout),
    )?;
    Ok((
        AgentRun {
            response,
            observed,
            live: None,
            recording: Some(Arc::clone(recording)),
        },
        Provenance::default(),
    ))
}

fn stored_checks(context: &RunContext, case: &Case, recorded: &Bundle) -> Result<Checks> {
    let (checks, journal) = (Checks::load(&recorded.folder)?, recorded.recording()?);
    if matches!(&checks.session_id, Some(id) if *id != journal.header.session_id) {
        let file = bundle::CHECKS_FILE;
        let difference = format!("{file} is of another run than {JOURNAL_FOLDER}/");
        freshness::refuse(context, case, &[difference])?;
    }
    Ok(checks)
}

/// What a regrade will need, unless the trial ran no command and changed no file.
fn snapshots_of(context: &RunContext, case: &Folder, record: &TrialRecord) -> Option<NewSnapshots> {
    let (step, snapshot) = record.steps.first().zip(record.snapshots().next())?;
    if step.checks.commands.is_empty() && snapshot.as_ref().is_ok_and(|it| it.layers.is_empty()) {
        return None;
    }
    let (status, cause) = report::conclusion(&step.outcomes);
    let tests = &Tests {
        case,
        parts: &[TESTS_FOLDER.to_owned()],
        passed: status == Status::Passed,
        cause,
    };
    Some(NewSnapshots::new(
        record.snapshots(),
        None,
        tests,
        &context.terms(record),
    ))
}

/// Stores the trial under `--record`, and in the case under `--update`. `own` is what that holds so far.
fn store(
    context: &RunContext,
    case: &Case,
    epoch: u32,
    record: &TrialRecord,
    snapshots: Option<&NewSnapshots>,
    provenance: &Provenance,
    own: &Bundle,
) {
    let (&RunOptions { live, update, .. }, [step]) = (context.options, &record.steps[..]) else {
        return;
    };
    let (_, cause) = report::conclusion(&step.outcomes);
    let is_left_out = cause.is_some_and(|cause| cause.is_left_out() && !cause.is_flaw());
    let updates = update && step.ended_well && (!is_left_out || own.journal.is_none() || !live);
    if update && step.ended_well && !updates {
        stderr::warn(format_args!(
            "{}: this trial has no grade, so the case keeps its recording",
            case.id
        ));
    }
    let write = &|folder: &Path| stored::write_run(record, provenance, &epoch.to_string(), folder);
    let trial = NewTrial {
        case,
        epoch,
        provenance,
        is_left_out,
        snapshots,
        write,
    };
    let is_recorded = !live || context.record(&trial);
    let is_worth_keeping = step.ended_well && (update || context.store.is_some());
    if is_worth_keeping && !is_recorded && !updates && context.spare_store.store(&trial).is_ok() {
        stderr::warn(format_args!(
            "{}: its run is in {}, for --replay",
            case.id,
            context.spare_store.path.display()
        ));
    }
    let update = || {
        for (_, run) in record.live_runs() {
            staging::replace_folder(&case.path.join(JOURNAL_FOLDER), |folder| {
                bundle::write_journal(folder, &run.header(), &run.folder.events)?;
                provenance.store(folder, &run.secrets)
            })?;
        }
        step.checks.store(&case.path)
    };
    if updates && let Err(error) = update() {
        context.rescue(&trial, &error);
    }
}
