//! Gives one trial its result, whatever goes wrong in it.

use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::RunOptions;
use super::agent::Agent;
use super::eval_config::EvalConfig;
use super::report::Trial;
use super::selection::Case;
use super::sources::Freshness;
use super::tapes::Tapes;
use crate::grading::{AssertionResult, Flaw};
use crate::image::Cache;
use crate::journal::Line;
use crate::run::Settings;
use crate::{failure, signals, stderr};

pub struct Grader<'a> {
    pub options: &'a RunOptions,
    pub settings: &'a Settings,
    pub config: &'a EvalConfig,
    pub agent: &'a Agent,
    /// Of `--record` or of `--replay`.
    pub tapes: Option<&'a Tapes>,
    pub cache: &'a Cache,
    pub cases_dir: &'a Path,
}

impl Grader<'_> {
    pub fn grade(&self, case: &Case, epoch: u32) -> Trial {
        let mut trial = Trial::named(&case.id, epoch);
        trial.result.started_at = Timestamp::now();
        let outcomes = failure::catch_panic(|| self.assess(case, &mut trial))
            .map_err(anyhow::Error::from)
            .flatten();
        let mut outcomes = match (outcomes, signals::caught()) {
            // A check that a signal ended has not failed.
            (_, Some(signal)) => vec![AssertionResult::runner_error(format!(
                "stopped by {signal}"
            ))],
            (Ok(outcomes), None) => outcomes,
            (Err(error), None) if error.is::<Flaw>() => {
                vec![AssertionResult::runner_failure(format!("{error:#}"))]
            }
            (Err(error), None) => {
                let cause = format!("{error:#}");
                let tapes = self.tapes.filter(|_| self.options.live);
                if let Some(Err(error)) = tapes.map(|tapes| tapes.store_error(case, epoch, &cause))
                {
                    stderr::warn(format_args!("{}: {error:#}", case.id));
                }
                vec![AssertionResult::runner_error(cause)]
            }
        };
        let unchecked = std::mem::take(&mut trial.unchecked);
        outcomes.extend(
            unchecked
                .iter()
                .map(|what| AssertionResult::skipped(what).of_kind("freshness")),
        );
        trial.conclude(outcomes);
        trial.result.ended_at = Timestamp::now();
        trial
    }

    fn assess(&self, case: &Case, trial: &mut Trial) -> Result<Vec<AssertionResult>> {
        (trial.description, trial.result.tags) = case.about()?;
        if signals::caught().is_some() {
            bail!("it was not begun");
        }
        trial.digest = case.files()?.digest();
        if case.is_task {
            self.try_task(case, trial)
        } else {
            self.try_case(case, trial)
        }
    }

    pub fn freshness<'a>(&'a self, lines: &'a [Line]) -> Freshness<'a> {
        Freshness {
            lines,
            settings: self.settings,
            cases_dir: self.cases_dir,
        }
    }

    /// The flags that make a stale recording fresh.
    pub fn recording_command(&self, case: &Case) -> String {
        let storing = match self.tapes {
            Some(tapes) => format!("--record {}", tapes.path.display()),
            None => "--update".to_owned(),
        };
        format!(
            "`nexus eval run --case {} --live {storing}` and your usual flags and grants",
            case.id
        )
    }
}
