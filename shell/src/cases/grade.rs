//! Runs one case, live or from its recording, and applies its assertions.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

use super::assertions::{Assertions, Evidence, Outcome};
use super::checks::{Checker, Checks};
use super::eval_config::EvalConfig;
use super::judge::Judge;
use super::report::{CaseResult, Transcript};
use super::{RunOptions, legacy};
use crate::bundle::{self, About, Bundle};
use crate::deadline::Deadline;
use crate::journal::{self, Line, measure};
use crate::run::{self, Finished, Settings, Task, Trace};
use crate::wire::{ErrorCode, Response};
use crate::{replay, stderr};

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
    /// A live run's session, which holds the final workspace.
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
        let outcomes = run::guarded(|| self.assess(path, &mut graded))
            .map_err(anyhow::Error::from)
            .flatten();
        let outcomes =
            outcomes.unwrap_or_else(|error| vec![Outcome::runner_error(format!("{error:#}"))]);
        graded.result.pass = outcomes.iter().all(|outcome| outcome.pass);
        graded.result.assertions = Some(outcomes).filter(|outcomes| !outcomes.is_empty());
        graded.result.ended_at = Timestamp::now();
        graded
    }

    fn assess(&self, path: &Path, graded: &mut Graded) -> Result<Vec<Outcome>> {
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
        task.default_role = self
            .options
            .model
            .clone()
            .or(task.default_role.filter(|_| !live));

        let mut attempt = if live {
            self.run_live(&bundle, &task)?
        } else {
            self.replay(&bundle, task.clone())?
        };
        let golden = bundle.journal.as_deref();
        if let Some(golden) = golden.filter(|golden| golden.header.nexus.is_none()) {
            legacy::align(&mut attempt.observed, golden);
        }
        let timed = golden
            .filter(|_| !live)
            .map_or(&attempt.observed, |golden| &golden.lines);
        graded.result.counts = measure::counts(&attempt.observed);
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
            attempt.trace.as_ref().map(|trace| &trace.session),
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

        if update && crate::deadline::signal().is_none() {
            if let Some(trace) = &attempt.trace {
                let fill = |folder: &Path| {
                    bundle::write_journal(folder, &trace.header(&task), &trace.session.events)
                };
                bundle::replace_folder(&path.join(bundle::JOURNAL_FOLDER), fill)?;
            }
            checker.into_checks().store(&checks_file)?;
        }
        Ok(outcomes)
    }

    fn run_live(&self, bundle: &Bundle, task: &Task) -> Result<Attempt> {
        ensure!(
            !task.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let own = bundle.path.join(bundle::WORKSPACE_FOLDER);
        // A case is as untrusted as its config, and a link could name any folder on the host.
        let is_linked = own.ancestors().take(2).any(Path::is_symlink);
        ensure!(
            !(is_linked && own.exists()),
            "{} is behind a link; copy the files, or pass --workspace",
            bundle::WORKSPACE_FOLDER
        );
        let workspace = own
            .is_dir()
            .then_some(own)
            .or_else(|| self.settings.workspace.clone());
        let settings = Settings {
            workspace,
            ..self.settings.clone()
        };
        attempt(run::execute(
            task,
            None,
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
                observed: replayed.observed,
                trace: None,
                diverged: !replayed.matched,
            });
        }
        task.inputs = Some(legacy::inputs(recording))
            .filter(|inputs| !inputs.is_empty())
            .unwrap_or(task.inputs);
        ensure!(
            !task.inputs.is_empty(),
            "neither the journal nor {} holds an input",
            bundle::INPUTS_FILE
        );
        let scripted = attempt(run::execute(
            &task,
            Some(legacy::script(recording)),
            self.settings,
            deadline,
        ))?;
        Ok(Attempt {
            trace: None,
            ..scripted
        })
    }
}

fn attempt(Finished { response, trace }: Finished) -> Result<Attempt> {
    let observed = trace
        .as_ref()
        .map(|trace| journal::read_own(&trace.session.events))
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
    match (&attempt.response.error, expected) {
        (None, None) => Ok(()),
        (Some(error), Some(code)) if error.code == code && !attempt.diverged => Ok(()),
        (Some(error), _) => Err(anyhow!(stderr::one_line(&error.to_string()))),
        (None, Some(code)) => Err(anyhow!(
            "the run succeeded, and {} has expect_error: {code}",
            bundle::CASE_FILE
        )),
    }
}
