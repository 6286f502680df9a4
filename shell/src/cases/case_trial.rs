//! Runs one case, live or from its recording, and applies its assertions.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::grader::Grader;
use super::judge::Judge;
use super::report::Trial;
use super::selection::Case;
use super::sources::Sources;
use super::{RunOptions, go_journal};
use crate::bundle::{self, About, Bundle, JOURNAL_FOLDER, TESTS_FOLDER, WORKSPACE_FOLDER};
use crate::deadline::Deadline;
use crate::failure::ErrorCode;
use crate::folder::{Folder, Listing, SMALL_FILE};
use crate::grading::{
    AssertionResult, Assertions, Blame, Checker, Checks, Evidence, Examination, Flaw,
};
use crate::journal::{Journal, Line};
use crate::run::{self, CompletedRun, Placement, Settings, Trace};
use crate::sandbox::Workspace;
use crate::task::Task;
use crate::wire::Response;
use crate::{paths, replay, signals, stderr};

/// What a replay does not read for itself.
const UNREAD_PARTS: [&str; 2] = [WORKSPACE_FOLDER, TESTS_FOLDER];

/// One run of a case.
struct Attempt {
    response: Response,
    observed: Vec<Line>,
    /// A live run's session, and its environment, where the checks run.
    trace: Option<Trace>,
}

impl Grader<'_> {
    pub(super) fn try_case(&self, case: &Case, trial: &mut Trial) -> Result<Vec<AssertionResult>> {
        let RunOptions { live, full, .. } = *self.options;
        let folder = case.open()?;
        let about: About = folder.yaml(bundle::CASE_FILE, SMALL_FILE)?;
        let assertions = Assertions::load(&folder)?;
        let own = self.own_recording(case, &folder)?;
        let tape = self
            .tapes
            .filter(|_| !live)
            .map(|tapes| Bundle::read(tapes.find(case, trial.result.epoch)?));
        let tape = tape.transpose()?;
        let recorded = tape.as_ref().unwrap_or(&own);
        let mut task = Task {
            label: Some(case.id.clone()),
            ..bundle::read_task(&folder, recorded.provenance())?
        };
        if live || self.options.model.is_some() {
            task.default_role.clone_from(&self.options.model);
        }
        if let Some(extras) = task
            .extras
            .as_mut()
            .filter(|_| live && self.options.model.is_some())
        {
            Arc::make_mut(extras).model = None;
        }

        let mut attempt = if live {
            self.run_case(&folder, &task)?
        } else {
            self.replay_case(case, recorded, task.clone(), trial)?
        };
        // Even under `--replay`, or a run would be compared with itself.
        let golden = own.journal.as_deref();
        if let Some(golden) = golden.filter(|golden| golden.header.nexus.is_none()) {
            go_journal::align(&mut attempt.observed, golden);
        }
        let timed = match &recorded.journal {
            Some(recording) if !live => &recording.lines,
            _ => &attempt.observed,
        };
        trial.add_run("", &attempt.observed, timed);
        let complaint = complaint_of_ending(&attempt.response, timed, about.expect_error)?;

        let (mut stored, examination) = match &mut attempt.trace {
            Some(trace) => {
                let mut checks = Checks::default();
                checks.diff = trace.environment.readable_changes();
                let examination = Examination::new(
                    &mut trace.environment,
                    folder.dir(TESTS_FOLDER)?,
                    self.settings,
                );
                (checks, Some(examination))
            }
            None => (Checks::load(&recorded.folder)?, None),
        };
        // A case's own verdicts count only under `--full`, but a tape gives the grade that it had.
        stored.judged = self.tapes.is_some() && (full || stored.judged);
        let mut judge = Judge::new(self.config, self.settings, &task);
        let mut ask_judge = |rubric: &str, answer: &str| judge.grade(rubric, answer);
        let mut checker = Checker::new(stored, examination, full.then_some(&mut ask_judge));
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
            outcomes.extend(assertions.judge(&evidence, &mut checker));
        }
        let checks = checker.into_checks();
        trial.show_checks(&checks);
        if signals::caught().is_none() {
            self.store_case(
                case,
                &task,
                &attempt,
                &checks,
                trial.result.epoch,
                ended_well,
            )?;
        }
        Ok(outcomes)
    }

    fn own_recording(&self, case: &Case, folder: &Folder) -> Result<Bundle> {
        let RunOptions { live, update, .. } = *self.options;
        ensure!(
            !update || paths::resolve(&case.path).starts_with(paths::resolve(self.cases_dir)),
            "{} is a link out of the cases' folder, which --update does not write through; give its own folder as --cases-dir",
            case.path.display()
        );
        match Bundle::read(folder.clone()) {
            // Recording again is the cure for a damaged recording, so one must not stand in its way.
            Err(_) if live && update => Ok(Bundle {
                folder: folder.clone(),
                journal: None,
            }),
            read => read,
        }
    }

    fn run_case(&self, folder: &Folder, task: &Task) -> Result<Attempt> {
        ensure!(
            !task.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let own = folder
            .dir(WORKSPACE_FOLDER)?
            .map(|_| Workspace::at(&folder.path().join(WORKSPACE_FOLDER)));
        let settings = Settings {
            workspace: own.or_else(|| self.settings.workspace.clone()),
            ..self.settings.clone()
        };
        attempt(run::execute_in(
            Placement::Graded,
            task,
            &settings,
            Deadline::after(settings.timeout),
        ))
    }

    fn replay_case(
        &self,
        case: &Case,
        recorded: &Bundle,
        mut task: Task,
        trial: &mut Trial,
    ) -> Result<Attempt> {
        let recording = recorded.recording()?;
        if recording.header.nexus.is_some() {
            let files = case.files()?.within(&UNREAD_PARTS);
            let (response, observed) = self.replay_run(case, recorded, &task, files, trial)?;
            return Ok(Attempt {
                response,
                observed,
                trace: None,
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

    /// Replays one of our own recordings, which must still stand for the task and for `files`.
    pub(super) fn replay_run(
        &self,
        case: &Case,
        recorded: &Bundle,
        task: &Task,
        files: Listing,
        trial: &mut Trial,
    ) -> Result<(Response, Vec<Line>)> {
        let recording = recorded.recording()?;
        let sources = Sources::load(&recorded.folder)?.unwrap_or_else(|| {
            if !files.is_empty() {
                stderr::warn(format_args!(
                    "{}: its recording does not say what the workspace and the tests were, so a change to them goes unnoticed; record it again with {}",
                    case.id, self.recording_command(case)
                ));
            }
            Sources::of(files.clone())
        });
        let unchecked = self.freshness(&recording.lines).verify(
            &sources,
            &files,
            &self.recording_command(case),
        )?;
        trial.unchecked.extend(unchecked);
        let (name, deadline) = (
            recorded.folder.path().display().to_string(),
            Deadline::after(self.settings.timeout),
        );
        let replayed = replay::replay(task, recording, &name, deadline, self.settings.ceilings)?;
        if let Some(cause) = replayed
            .response
            .error
            .as_ref()
            .filter(|_| !replayed.matched)
        {
            ensure!(!cause.is_host_fault(), cause.clone());
            bail!(Flaw(format!(
                "the recording is stale, or damaged: {cause}; record it again with {}",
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
        case: &Case,
        task: &Task,
        attempt: &Attempt,
        checks: &Checks,
        epoch: u32,
        ended_well: bool,
    ) -> Result<()> {
        let updates = self.options.update && ended_well;
        if let Some(trace) = attempt
            .trace
            .as_ref()
            .filter(|_| updates || self.tapes.is_some())
        {
            let has_own_workspace = case.open()?.has(WORKSPACE_FOLDER);
            let sources = self
                .freshness(&attempt.observed)
                .gather(case.files()?.within(&UNREAD_PARTS), !has_own_workspace)?;
            if let Some(tapes) = self.tapes {
                trace.publish(task, &tapes.place(case, epoch)?, |bundle| {
                    sources.store(&bundle.join(JOURNAL_FOLDER))?;
                    checks.store(bundle)
                })?;
            }
            if updates {
                bundle::replace_folder(&case.path.join(JOURNAL_FOLDER), |folder: &Path| {
                    bundle::write_journal(folder, &trace.header(task), &trace.session.events)?;
                    sources.store(folder)
                })?;
            }
        }
        if updates {
            checks.store(&case.path)?;
        }
        Ok(())
    }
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
    })
}

/// An error if there is nothing to check.
fn complaint_of_ending(
    response: &Response,
    lines: &[Line],
    expected: Option<ErrorCode>,
) -> Result<Option<AssertionResult>> {
    match (&response.error, expected) {
        (None, None) => Ok(None),
        (None, Some(code)) => {
            let message = format!(
                "the run succeeded, and {} has expect_error: {code}",
                bundle::CASE_FILE
            );
            Ok(Some(AssertionResult::runner_failure(message)))
        }
        // What the machine did to the run is not what a case expects of it.
        (Some(error), Some(code)) if error.code == code && !error.is_host_fault() => Ok(None),
        (Some(error), _) => match Blame::of(error, lines) {
            Blame::Setup => bail!(stderr::one_line(&error.to_string())),
            blame => Ok(Some(blame.outcome(error))),
        },
    }
}
