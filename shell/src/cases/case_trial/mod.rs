//! Runs one case, live or from its recording, and applies its assertions.

mod live;
mod replay;
mod store;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nexus_contract::json;
use serde_json::Value;

use self::store::Graded;
use super::grader::Grader;
use super::judge::ModelJudge;
use super::report::{self, Trial};
use super::selection::Case;
use super::{RunOptions, go_journal};
use crate::bundle::{self, About, Bundle, ExpectedError, TESTS_FOLDER, WORKSPACE_FOLDER};
use crate::failure::{Cause, Failure};
use crate::folder::{Folder, SMALL_FILE};
use crate::grading::{AssertionResult, Assertions, Checker, Checks, Evidence, Examination};
use crate::journal::{Journal, Line};
use crate::provenance::Provenance;
use crate::run::{CompletedRun, Trace};
use crate::task::Task;
use crate::wire::Response;
use crate::{paths, signals, stderr};

/// One run of a case.
struct Attempt {
    response: Response,
    observed: Vec<Line>,
    /// A live run's session, and its environment, where the checks run.
    trace: Option<Trace>,
    provenance: Provenance,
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
        if signals::caught().is_none() {
            let graded = Graded {
                case,
                epoch: trial.result.epoch,
                task: &task,
                attempt: &attempt,
                checks: &checks,
                ended_well,
                cause: report::conclusion(&outcomes).1,
            };
            self.store_case(&graded, &own);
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
