//! Runs one case, live or from its recording, and applies its assertions.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

use super::assertions::{AssertionResult, Assertions, Evidence};
use super::checks::{Checker, Checks};
use super::eval_config::EvalConfig;
use super::judge::Judge;
use super::report::{CaseResult, Transcript};
use super::{RunOptions, go_journal};
use crate::bundle::{self, About, Bundle};
use crate::deadline::Deadline;
use crate::failure::{self, ErrorCode, Failure};
use crate::journal::{Figures, Journal, Line};
use crate::run::{self, CompletedRun, Settings, Trace};
use crate::sandbox::Workspace;
use crate::task::Task;
use crate::wire::Response;
use crate::{replay, signals, stderr};

pub struct Grader<'a> {
    pub options: &'a RunOptions,
    pub settings: &'a Settings,
    pub config: &'a EvalConfig,
}

pub struct Graded {
    pub result: CaseResult,
    pub description: String,
    pub transcript: Transcript,
}

/// One run of a case.
struct Attempt {
    response: Response,
    observed: Vec<Line>,
    /// A live run's session, and its environment, where the checks run.
    trace: Option<Trace>,
    /// The response is not the recorded one, but the reason why.
    diverged: bool,
}

impl Grader<'_> {
    pub fn grade(&self, path: &Path) -> Graded {
        let (case_id, started_at) = (
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            Timestamp::now(),
        );
        let result = CaseResult {
            case_id,
            started_at,
            ..CaseResult::default()
        };
        let mut graded = Graded {
            result,
            description: String::new(),
            transcript: Transcript::default(),
        };
        let outcomes = failure::catch_panic(|| self.assess(path, &mut graded))
            .map_err(anyhow::Error::from)
            .flatten();
        let outcomes = outcomes
            .unwrap_or_else(|error| vec![AssertionResult::runner_error(format!("{error:#}"))]);
        graded.result.pass = outcomes.iter().all(|outcome| outcome.pass);
        graded.result.assertions = (!outcomes.is_empty()).then_some(outcomes);
        graded.result.ended_at = Timestamp::now();
        graded
    }

    fn assess(&self, path: &Path, graded: &mut Graded) -> Result<Vec<AssertionResult>> {
        let RunOptions {
            live, update, full, ..
        } = *self.options;
        let about: About = bundle::read_yaml(&path.join(bundle::CASE_FILE))?;
        graded.description = about.description.unwrap_or_default();
        let assertions = Assertions::load(&path.join(bundle::ASSERTIONS_FILE))?;
        // Recording again is the cure for a damaged recording, so one must not stand in its way.
        let bundle = Bundle::open(path).or_else(|error| {
            if live && update {
                Ok(Bundle {
                    path: path.to_owned(),
                    journal: None,
                })
            } else {
                Err(error)
            }
        })?;
        let mut task = Task {
            label: Some(graded.result.case_id.clone()),
            ..bundle.task()?
        };
        if live || self.options.model.is_some() {
            task.default_role.clone_from(&self.options.model);
        }

        let mut attempt = if live {
            self.run_live(&bundle, &task)?
        } else {
            self.replay(&bundle, task.clone())?
        };
        let golden = bundle.journal.as_deref();
        if let Some(golden) = golden.filter(|golden| golden.header.nexus.is_none()) {
            go_journal::align(&mut attempt.observed, golden);
        }
        let timed = match golden {
            Some(golden) if !live => &golden.lines,
            _ => &attempt.observed,
        };
        graded.result.counts = Figures::of(&attempt.observed).counts;
        graded.transcript = Transcript::of(timed);
        verify_ending(&attempt, about.expect_error)?;

        let checks_file = path.join(bundle::CHECKS_FILE);
        let stored = if live {
            Checks::default()
        } else {
            Checks::load(&checks_file)?
        };
        let judge = full.then_some(Judge {
            config: self.config,
            settings: self.settings,
            task: &task,
        });
        let mut checker = Checker::new(
            stored,
            attempt.trace.as_mut().map(|trace| &mut trace.environment),
            self.settings,
            judge,
        );
        let evidence = Evidence {
            observed: &attempt.observed,
            golden,
            timed,
            response: &attempt.response,
        };
        let outcomes = assertions.evaluate(&evidence, &mut checker);

        if update && signals::caught().is_none() {
            let checks = checker.into_checks();
            if let Some(trace) = &attempt.trace {
                let fill = |folder: &Path| {
                    bundle::write_journal(folder, &trace.header(&task), &trace.session.events)
                };
                bundle::replace_folder(&path.join(bundle::JOURNAL_FOLDER), fill)?;
            }
            checks.store(&checks_file)?;
        }
        Ok(outcomes)
    }

    fn run_live(&self, bundle: &Bundle, task: &Task) -> Result<Attempt> {
        ensure!(
            !task.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let own = Workspace::of_case(&bundle.path, bundle::WORKSPACE_FOLDER)
            .map_err(anyhow::Error::msg)?;
        let workspace = own.or_else(|| self.settings.workspace.clone());
        let settings = Settings {
            workspace,
            ..self.settings.clone()
        };
        attempt(run::execute(
            task,
            &settings,
            Deadline::after(settings.timeout),
        ))
    }

    fn replay(&self, bundle: &Bundle, mut task: Task) -> Result<Attempt> {
        let (recording, deadline) = (bundle.recording()?, Deadline::after(self.settings.timeout));
        if recording.header.nexus.is_some() {
            let replayed = replay::replay(
                &task,
                recording,
                &bundle.path.display().to_string(),
                deadline,
            )?;
            return Ok(Attempt {
                response: replayed.response,
                observed: replayed.observed.unwrap_or_else(|| recording.lines.clone()),
                trace: None,
                diverged: !replayed.matched,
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
        let scripted = attempt(run::execute(&task, self.settings, deadline))?;
        Ok(Attempt {
            trace: None,
            ..scripted
        })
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
        diverged: false,
    })
}

fn verify_ending(attempt: &Attempt, expected: Option<ErrorCode>) -> Result<()> {
    // What the machine or a signal did to the run is not what a case expects of it.
    let is_the_runs_own = |error: &Failure| {
        !attempt.diverged && !error.is_host_fault() && signals::caught().is_none()
    };
    match (&attempt.response.error, expected) {
        (None, None) => Ok(()),
        (Some(error), Some(code)) if error.code == code && is_the_runs_own(error) => Ok(()),
        (Some(error), _) => Err(anyhow!(stderr::one_line(&error.to_string()))),
        (None, Some(code)) => Err(anyhow!(
            "the run succeeded, and {} has expect_error: {code}",
            bundle::CASE_FILE
        )),
    }
}
