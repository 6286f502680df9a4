//! Runs one case, live or from its recording, and applies its assertions.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nexus_contract::json;
use serde_json::Value;

use super::grader::Grader;
use super::judge::ModelJudge;
use super::report::{self, Trial};
use super::selection::Case;
use super::tapes::NewTrial;
use super::{RunOptions, go_journal};
use crate::bundle::{
    self, About, Bundle, ExpectedError, JOURNAL_FOLDER, TESTS_FOLDER, WORKSPACE_FOLDER,
};
use crate::deadline::Deadline;
use crate::failure::{Cause, Failure};
use crate::folder::{Folder, SMALL_FILE};
use crate::grading::{AssertionResult, Assertions, Checker, Checks, Evidence, Examination};
use crate::journal::{Journal, Line};
use crate::provenance::{Provenance, Reader, Recorded};
use crate::run::{self, CompletedRun, Placement, Trace};
use crate::sandbox::Workspace;
use crate::task::Task;
use crate::wire::Response;
use crate::{paths, replay, signals, stderr};

/// One run of a case.
struct Attempt {
    response: Response,
    observed: Vec<Line>,
    /// A live run's session, and its environment, where the checks run.
    trace: Option<Trace>,
    provenance: Provenance,
}

/// What becomes of a trial, beside `--record`.
struct Storing {
    is_left_out: bool,
    /// It goes into the case itself.
    updates: bool,
    /// Its agent's run was paid for, and can still be judged.
    is_worth_keeping: bool,
}

impl Grader<'_> {
    pub(super) fn try_case(&self, case: &Case, trial: &mut Trial) -> Result<Vec<AssertionResult>> {
        let RunOptions {
            live, full, update, ..
        } = *self.options;
        let folder = case.open()?;
        let about: About = folder.yaml(bundle::CASE_FILE, SMALL_FILE)?;
        let assertions = Assertions::load(&folder)?;
        if assertions.check_nothing() && about.expect_error.is_none() {
            let message = format!(
                "{} has no assertion that could fail, so any run would pass; add one",
                bundle::ASSERTIONS_FILE
            );
            return Err(Cause::InvalidCheck.error(message));
        }
        let own = self.own_recording(case, &folder)?;
        let fit = |tape: &Folder| self.fit(self.is_fresh(case, &folder, tape));
        let tape = self
            .tapes
            .filter(|_| !live)
            .map(|tapes| Bundle::read(tapes.find(case, trial.result.epoch, fit)?));
        let tape = tape.transpose()?;
        let recorded = tape.as_ref().unwrap_or(&own);
        let task = self.task_of(case, &folder, recorded)?;

        let files = case.contents()?;
        let mut attempt = if live {
            self.run_case(case, &folder, &task)?
        } else {
            self.replay_case(case, recorded, task.clone(), trial)?
        };
        trial.result.provenance = Some(
            Provenance {
                files: Some(files),
                ..attempt.provenance.clone()
            }
            .condensed(),
        );
        // A case's first recording is compared with itself, as it will be in each replay.
        let first = attempt
            .trace
            .as_ref()
            .filter(|_| update && own.journal.is_none());
        let first = first.map(|trace| Journal {
            header: trace.header(&task),
            lines: attempt.observed.clone(),
        });
        // Its own even under `--replay`, or a run would be compared with itself.
        let golden = own.journal.as_deref().or(first.as_ref());
        if let Some(golden) = golden.filter(|golden| golden.header.nexus.is_none()) {
            go_journal::align(&mut attempt.observed, golden);
        }
        let timed = match &recorded.journal {
            Some(recording) if !live => &recording.lines,
            _ => &attempt.observed,
        };
        trial.add_run("", &attempt.observed, timed);
        let complaint = complaint_of_ending(&attempt.response, about.expect_error, own.cause())?;

        let (mut stored, examination) = match &mut attempt.trace {
            Some(trace) => {
                let mut checks = if full {
                    Checks::default()
                } else {
                    self.verdicts_that_hold(&own, &task, &attempt.response)
                };
                checks.diff = trace.environment.readable_changes();
                checks.session_id = Some(trace.session.id.clone());
                let examination = Examination::new(
                    &mut trace.environment,
                    folder.dir(TESTS_FOLDER)?,
                    self.settings,
                );
                (checks, Some(examination))
            }
            None => (self.stored_checks(case, recorded)?, None),
        };
        // A tape gives the grade that it had, even if that is the judge's error.
        stored.judged = self.tapes.is_some() && (full || stored.judged);
        let mut checker = Checker::new(stored, examination);
        let evidence = Evidence {
            observed: &attempt.observed,
            golden,
            timed,
            response: &attempt.response,
        };
        let ended_well = complaint.is_none();
        let mut outcomes = Vec::from_iter(complaint);
        outcomes.extend(assertions.apply(&evidence, &mut checker));
        // A run that failed has no answer to pay a judge for.
        if ended_well {
            outcomes.extend(assertions.judge(
                &evidence,
                &mut checker,
                &mut ModelJudge::new(self, &task),
            ));
        }
        trial.add_judge_cost(checker.judge_cost_usd);
        let checks = checker.into_checks();
        trial.show_checks(&checks);
        if about.expect_error.is_none() && outcomes.iter().all(AssertionResult::checked_nothing) {
            let message = "every assertion was skipped, so there is no grade".to_owned();
            outcomes.push(AssertionResult::ended_by(Cause::Unchecked, message));
        }
        let (_, cause) = report::conclusion(&outcomes);
        if signals::caught().is_none() {
            let is_left_out = cause.is_some_and(|cause| cause.is_left_out() && !cause.is_flaw());
            let updates = update && ended_well && (!is_left_out || own.journal.is_none() || !live);
            if update && ended_well && !updates {
                stderr::warn(format_args!(
                    "{}: this trial has no grade, so the case keeps its recording",
                    case.id
                ));
            }
            let storing = Storing {
                is_left_out,
                updates,
                is_worth_keeping: ended_well && (update || self.tapes.is_some()),
            };
            self.store_case(
                (case, trial.result.epoch),
                &task,
                &attempt,
                &checks,
                storing,
            );
        }
        Ok(outcomes)
    }

    fn task_of(&self, case: &Case, folder: &Folder, recorded: &Bundle) -> Result<Task> {
        let RunOptions { live, model, .. } = self.options;
        let mut task = Task {
            label: Some(case.id.clone()),
            ..bundle::read_task(folder, recorded.run_header())?
        };
        if *live || model.is_some() {
            task.default_role.clone_from(model);
        }
        if let Some(extras) = task.extras.as_mut().filter(|_| *live && model.is_some()) {
            Arc::make_mut(extras).model = None;
        }
        Ok(task)
    }

    fn stored_checks(&self, case: &Case, recorded: &Bundle) -> Result<Checks> {
        let (checks, journal) = (Checks::load(&recorded.folder)?, recorded.recording()?);
        let is_of_another = checks
            .session_id
            .as_ref()
            .is_some_and(|id| *id != journal.header.session_id);
        self.refuse(
            case,
            &Vec::from_iter(is_of_another.then(|| {
                format!(
                    "{} is of another run than {JOURNAL_FOLDER}/",
                    bundle::CHECKS_FILE
                )
            })),
        )?;
        Ok(checks)
    }

    /// The case's stored verdicts on this very exchange, which a live run with no judge would lose.
    fn verdicts_that_hold(&self, own: &Bundle, task: &Task, response: &Response) -> Checks {
        let mut checks = Checks::default();
        if own
            .journal
            .as_ref()
            .is_some_and(|journal| go_journal::inputs(journal) == task.inputs)
        {
            checks.verdicts = Checks::load(&own.folder).unwrap_or_default().verdicts;
            checks.verdicts.retain(|judged| {
                judged.answer == response.final_assistant_message
                    && judged.counts_for(self.judge_name.as_deref())
            });
        }
        checks
    }

    fn own_recording(&self, case: &Case, folder: &Folder) -> Result<Bundle> {
        let RunOptions { live, update, .. } = *self.options;
        ensure!(
            !update || paths::resolve(&case.path).starts_with(paths::resolve(self.cases_dir)),
            "{} is a link out of the cases' folder, which --update does not write through; give its own folder as --cases-dir",
            case.path.display()
        );
        if update {
            bundle::require_writable(&case.path)?;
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

    fn run_case(&self, case: &Case, folder: &Folder, task: &Task) -> Result<Attempt> {
        ensure!(
            !task.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let own = folder
            .dir(WORKSPACE_FOLDER)?
            .map(|_| Workspace::at(&folder.path().join(WORKSPACE_FOLDER)));
        let provenance = Provenance {
            config: Reader::config(&task.config)?,
            files: Some(case.contents()?.filtered(is_unread)),
            workspace: self.command.workspace.clone().filter(|_| own.is_none()),
            ..self.command.clone()
        };
        let mut settings = self.settings.clone();
        if own.is_some() {
            settings.workspace = own;
            settings.hide_history_of(&case.secrets());
        }
        if !case.path.is_symlink() {
            Arc::make_mut(&mut settings.policy)
                .hidden
                .show([case.real_path.clone()]);
        }
        let deadline = Deadline::after(settings.timeout);
        let mut attempt = attempt(run::execute_in(
            Placement::Graded,
            task,
            &settings,
            deadline,
        ))?;
        attempt.provenance = Provenance {
            named: attempt
                .trace
                .as_ref()
                .map(|trace| self.reader.named_in(&attempt.observed, trace))
                .unwrap_or_default(),
            ..provenance
        };
        if let Some(trace) = attempt
            .trace
            .as_ref()
            .filter(|trace| trace.session.is_kept())
            && let Err(error) = attempt
                .provenance
                .store(&trace.session.path.join(JOURNAL_FOLDER), &trace.secrets)
        {
            stderr::warn(format_args!("{error:#}"));
        }
        Ok(attempt)
    }

    fn is_fresh(&self, case: &Case, folder: &Folder, tape: &Folder) -> Result<Recorded> {
        let bundle = Bundle::read(tape.clone())?;
        let recorded = Recorded::load(tape, bundle.recording()?)?;
        self.verify_files(case, &recorded, is_unread)?;
        if let Some(header) = bundle.run_header() {
            self.verify_config(
                case,
                &recorded,
                header,
                &self.task_of(case, folder, &bundle)?,
            )?;
        }
        Ok(recorded)
    }

    fn replay_case(
        &self,
        case: &Case,
        bundle: &Bundle,
        mut task: Task,
        trial: &mut Trial,
    ) -> Result<Attempt> {
        let recording = bundle.recording()?;
        if let Some(header) = bundle.run_header() {
            let recorded = Recorded::load(&bundle.folder, recording)?;
            self.warn_if_files_are_unknown(case, &recorded);
            trial.unchecked = self.verify_files(case, &recorded, is_unread)?;
            // First, since a divergence says more of a change to the config.
            let (response, observed) = self.replay_run(case, bundle, &task)?;
            self.verify_config(case, &recorded, header, &task)?;
            return Ok(Attempt {
                response,
                observed,
                trace: None,
                provenance: recorded.provenance,
            });
        }
        let recorded_inputs = go_journal::inputs(recording);
        if !recorded_inputs.is_empty() {
            task.inputs = recorded_inputs;
        }
        task.script = Some(go_journal::script(recording));
        ensure!(
            !task.inputs.is_empty(),
            "neither the journal nor {} holds an input",
            bundle::INPUTS_FILE
        );
        let scripted = attempt(run::execute(
            &task,
            self.settings,
            Deadline::after(self.settings.timeout),
        ))?;
        Ok(Attempt {
            trace: None,
            ..scripted
        })
    }

    /// Replays one of our own recordings, which must still stand for the task.
    pub(super) fn replay_run(
        &self,
        case: &Case,
        recorded: &Bundle,
        task: &Task,
    ) -> Result<(Response, Vec<Line>)> {
        let recording = recorded.recording()?;
        let (name, deadline) = (
            recorded.folder.path().display().to_string(),
            Deadline::after(self.settings.timeout),
        );
        let replayed = replay::replay(task, recording, &name, deadline, self.settings.ceilings)?;
        if let Some(failure) = replayed
            .response
            .error
            .as_ref()
            .filter(|_| !replayed.matched)
        {
            ensure!(failure.cause != Cause::Host, failure.clone());
            return Err(Cause::Stale.error(format!(
                "the recording is stale, or damaged: {failure}; record it again with {}",
                self.recording_command(case)
            )));
        }
        Ok((
            replayed.response,
            replayed.observed.unwrap_or_else(|| recording.lines.clone()),
        ))
    }

    fn store_case(
        &self,
        (case, epoch): (&Case, u32),
        task: &Task,
        attempt: &Attempt,
        checks: &Checks,
        Storing {
            is_left_out,
            updates,
            is_worth_keeping,
        }: Storing,
    ) {
        let Attempt {
            trace, provenance, ..
        } = attempt;
        let write = |folder: &Path| {
            let trace = trace.as_ref().context("there is no run to store")?;
            trace.write_bundle(task, &epoch.to_string(), folder)?;
            provenance.store(&folder.join(JOURNAL_FOLDER), &trace.secrets)?;
            checks.store(folder)
        };
        let trial = NewTrial {
            case,
            epoch,
            provenance,
            is_left_out,
            write: &write,
        };
        let is_recorded = trace.is_none() || self.record(&trial);
        if is_worth_keeping && !is_recorded && !updates && self.spare_tapes.store(&trial).is_ok() {
            stderr::warn(format_args!(
                "{}: its run is in {}, for --replay",
                case.id,
                self.spare_tapes.path.display()
            ));
        }
        let update = || {
            if let Some(trace) = trace {
                bundle::replace_folder(&case.path.join(JOURNAL_FOLDER), |folder| {
                    bundle::write_journal(folder, &trace.header(task), &trace.session.events)?;
                    provenance.store(folder, &trace.secrets)
                })?;
            }
            checks.store(&case.path)
        };
        if updates && let Err(error) = update() {
            self.rescue(&trial, &error);
        }
    }
}

/// Whether it is one of a case's files that a replay does not read for itself. Git rewrites its own.
fn is_unread(path: &str) -> bool {
    let path = Path::new(path);
    [WORKSPACE_FOLDER, TESTS_FOLDER]
        .iter()
        .any(|part| path.starts_with(part) && !path.starts_with(Path::new(part).join(".git")))
}

fn attempt(CompletedRun { response, trace }: CompletedRun) -> Result<Attempt> {
    let observed = trace
        .as_ref()
        .map(|trace| Journal::read_lines(&trace.session.events))
        .transpose()?
        .unwrap_or_default();
    Ok(Attempt {
        response,
        observed,
        trace,
        provenance: Provenance::default(),
    })
}

/// An error if there is nothing to check.
fn complaint_of_ending(
    response: &Response,
    expected: Option<ExpectedError>,
    recorded: Option<Cause>,
) -> Result<Option<AssertionResult>> {
    // A case expects nothing of the machine, and of a provider only what it names or has recorded.
    let is_expected = |error: &Failure| match expected {
        _ if error.cause == Cause::Host => false,
        Some(ExpectedError::Code(code)) => {
            error.code == code && (!error.cause.is_providers() || recorded == Some(error.cause))
        }
        Some(ExpectedError::Cause(cause)) => error.cause == cause,
        None => false,
    };
    match (&response.error, expected) {
        (None, None) => Ok(None),
        (None, Some(expected)) => {
            let message = format!(
                "the run succeeded, and {} has expect_error: {}",
                bundle::CASE_FILE,
                json::to_text(&expected).trim_matches('"')
            );
            Ok(Some(
                AssertionResult::of([message], Value::Null).of_kind(AssertionResult::RUNNER),
            ))
        }
        (Some(error), _) if is_expected(error) => Ok(None),
        (Some(error), _) if error.cause.is_left_out() && !error.cause.is_providers() => {
            Err(error.cause.error(stderr::one_line(&error.to_string())))
        }
        (Some(error), _) => Ok(Some(AssertionResult::of_failure(error))),
    }
}
