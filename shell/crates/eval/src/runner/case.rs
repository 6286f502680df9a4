//! One trial of a case or a row: live or from its recording, and then stored.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nexus_base::{Deadline, Failure, Folder, signals, stderr};
use nexus_grading::{AssertionResult, Checks};
use nexus_host::run;
use nexus_record::RunInput;
use nexus_record::bundle::{self, Bundle, JOURNAL_FOLDER};
use nexus_trial::regrade::refusal;
use nexus_trial::snapshot::stored::SnapshotIndex;
use nexus_trial::{
    AgentRun, CaseRecording, CaseRules, Places, Provenance, Recorded, driver, go_journal,
};

use super::context::RunContext;
use super::home::Home;
use super::judge::ModelJudge;
use super::options::RunOptions;
use super::regrading::Regrade;
use super::storing::Finished;
use super::{concealment, freshness};
use crate::case::Case;
use crate::report::{Standing, TrialReport};

/// A trial of a case, under one command.
struct Trial<'a> {
    context: &'a RunContext<'a>,
    case: &'a Case,
    places: Places,
}

pub fn grade(
    context: &RunContext,
    case: &Case,
    trial: &mut TrialReport,
) -> Result<Vec<AssertionResult>> {
    let (options, epoch) = (context.options, trial.result.epoch);
    let files = case.case_files()?;
    let home = Home::of(context, case)?;
    let places = files.places.clone();
    let this = Trial {
        context,
        case,
        places,
    };
    let fit = |stored: &Folder| freshness::fit(context, this.fresh(stored));
    let store = context.store.filter(|_| !options.live);
    let stored = store
        .map(|store| read_stored(&store.find(case, epoch, fit)?))
        .transpose()?;
    let recorded = match &stored {
        None if options.live => None,
        None => Some(home.require_own()?),
        stored => stored.as_ref(),
    };
    let (input, contents) = (this.input(recorded.or(home.reference()))?, case.contents()?);
    let rules = CaseRules {
        expected_error: files.expected_error,
        own: home.own(),
        reference: home.reference().map(|it| &*it.journal),
        is_updated: options.updates_cases(),
        is_stored_apart: context.store.is_some(),
        judge: Box::new(ModelJudge::new(context, &input)),
    };
    let settings = || concealment::settings_of(case, context.settings);

    let (mut record, provenance) = if let Some(recorded) = recorded {
        let (run, provenance) = this.replay(recorded, input.clone(), trial)?;
        let checks = this.stored_checks(recorded);
        let is_left_out = matches!(&run.response.error, Some(it) if it.cause.is_left_out());
        let record = if options.regrade && files.runs_commands() && !is_left_out {
            let spec = files.spec((input, None), rules, settings(), &case.secrets())?;
            let folder = &Folder::open(&recorded.path)?;
            let index = SnapshotIndex::read(folder).ok();
            trial.result.recorded = index.map(|it| Standing::of_case(it.passed, it.cause));
            let regrade = Regrade {
                context,
                case,
                epoch,
                folder,
            };
            let regraded = regrade.case(spec, &provenance, run, checks?);
            regraded.map_err(|error| refusal(error, trial.result.was_recorded_with_nothing()))?
        } else {
            let trusted = &context.settings.trusted;
            driver::replay(run, files.verifier(rules), checks, trusted)
        };
        (record, provenance)
    } else {
        let (config, folders) = (context.config_digest(&input)?, case.folders()?);
        let launch = context.launch()?;
        let mut spec = files.spec((input, launch.as_ref()), rules, settings(), &case.secrets())?;
        context.keep_evidence(&mut spec, case, epoch);
        let record = driver::run(spec);
        let workspace = context.command.workspace.clone();
        let provenance = Provenance {
            config,
            folders,
            named: record.named_files(context.reader),
            files: Some(contents.filtered(|path| freshness::is_unread(&this.places, path))),
            workspace: workspace.filter(|_| this.places.workspace.is_none()),
            ..context.command.clone()
        };
        record
            .live_runs()
            .for_each(|(_, live)| provenance.store_if_kept(live));
        (record, provenance)
    };
    trial.result.provenance = Some(provenance.with_files(case.identity()?).condensed());
    trial.show(&record);
    if let Some(fault) = record.fault.take() {
        return Err(match fault.downcast_ref::<Failure>() {
            Some(failure) => failure.cause.error(stderr::one_line(&failure.to_string())),
            None => fault,
        });
    }
    if signals::caught().is_none() && !options.regrade {
        let finished = Finished {
            context,
            case,
            home: &home,
            record: &record,
            provenance: &provenance,
        };
        let replay = |replaying: &RunContext| {
            grade(replaying, case, &mut TrialReport::named(&case.id, epoch))
        };
        finished.store(&this.places, trial, replay);
    }
    let outcomes = record.steps.drain(..).flat_map(|step| step.outcomes);
    Ok(outcomes.collect())
}

fn read_stored(folder: &Folder) -> Result<CaseRecording> {
    let bundle = Bundle::read(folder.clone())?;
    bundle.recording()?;
    CaseRecording::of_bundle(bundle).context("it has no journal")
}

impl Trial<'_> {
    /// `recorded` has the fields of the request that no file of the case's has.
    fn input(&self, recorded: Option<&CaseRecording>) -> Result<RunInput> {
        let RunOptions { live, model, .. } = self.context.options;
        let header = recorded.and_then(CaseRecording::run_header);
        let (folder, is_agent_given) =
            (&self.places.folder, self.context.agent.given_as().is_some());
        let asking = |inputs| {
            bundle::with_request_of(
                header,
                RunInput {
                    inputs,
                    ..RunInput::default()
                },
            )
        };
        let mut input = match &self.case.row {
            Some(row) => asking(row.inputs()?),
            None if is_agent_given => asking(bundle::read_inputs(folder, bundle::INPUTS_FILE)?),
            None => bundle::read_input(folder, header)?,
        };
        input.label = Some(self.case.id.clone());
        if let Some((config, Some(path))) = self.context.agent.config() {
            (input.config, input.config_path) = (config.to_owned(), Some(path.to_owned()));
        }
        if *live {
            input.program = self.context.agent.program().map(|it| it.name());
        }
        if *live || model.is_some() {
            input.default_role.clone_from(model);
        }
        if let Some(extras) = input.extras.as_mut().filter(|_| *live && model.is_some()) {
            Arc::make_mut(extras).model = None;
        }
        Ok(input)
    }

    fn verify_files(&self, recorded: &Recorded) -> Result<Vec<String>> {
        let regraded = self
            .places
            .tests
            .as_ref()
            .filter(|_| self.context.options.regrade);
        freshness::verify_files(self.context, self.case, recorded, |path| {
            freshness::is_unread(&self.places, path)
                && !regraded.is_some_and(|tests| Path::new(path).starts_with(tests))
        })
    }

    /// What a stored trial says of its making, unless it is stale.
    fn fresh(&self, stored: &Folder) -> Result<Recorded> {
        let recording = read_stored(stored)?;
        let recorded = recording.recorded()?;
        self.verify_files(&recorded)?;
        if let Some(header) = recording.run_header() {
            let input = self.input(Some(&recording))?;
            freshness::verify_config(self.context, self.case, &recorded, header, &input)?;
        }
        Ok(recorded)
    }

    fn replay(
        &self,
        recording: &CaseRecording,
        mut input: RunInput,
        trial: &mut TrialReport,
    ) -> Result<(AgentRun, Provenance)> {
        let (&Self { context, case, .. }, journal) = (self, &recording.journal);
        if let Some(header) = recording.run_header() {
            let recorded = recording.recorded()?;
            freshness::warn_if_files_are_unknown(context, case, &self.places, &recorded);
            trial.unchecked = self.verify_files(&recorded)?;
            let verify_config =
                || freshness::verify_config(context, case, &recorded, header, &input);
            // A divergence says more of a change to the config, but rows that share one say it alike.
            let replay = || freshness::replay(context, case, journal, &recording.path, &input);
            let run = match case.row {
                Some(_) => verify_config().and_then(|()| replay())?,
                None => replay().and_then(|run| verify_config().map(|()| run))?,
            };
            return Ok((run, recorded.provenance));
        }
        let recorded_inputs = go_journal::inputs(journal);
        if !recorded_inputs.is_empty() {
            input.inputs = recorded_inputs;
        }
        input.script = Some(go_journal::script(journal));
        ensure!(
            !input.inputs.is_empty(),
            "neither the journal nor {} holds an input",
            bundle::INPUTS_FILE
        );
        let deadline = Deadline::after(context.settings.timeout);
        let (response, observed) = run::execute_alone(input, context.settings, deadline)?;
        let run = AgentRun {
            response,
            observed,
            live: None,
            recording: Some(Arc::clone(journal)),
        };
        Ok((run, Provenance::default()))
    }

    fn stored_checks(&self, recording: &CaseRecording) -> Result<Checks> {
        let checks = recording.checks()?;
        if matches!(&checks.session_id, Some(id) if *id != recording.journal.header.session_id) {
            let file = bundle::CHECKS_FILE;
            let difference = format!("{file} is of another run than {JOURNAL_FOLDER}/");
            freshness::refuse(self.context, self.case, &[difference])?;
        }
        Ok(checks)
    }
}
