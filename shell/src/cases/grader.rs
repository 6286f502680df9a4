//! Gives one trial its result, whatever goes wrong in it.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::RunOptions;
use super::agent::Agent;
use super::eval_config::EvalConfig;
use super::report::Trial;
use super::selection::Case;
use super::tapes::{NewTrial, Tapes};
use crate::failure::{self, Cause};
use crate::grading::AssertionResult;
use crate::image::Cache;
use crate::provenance::{Provenance, Reader};
use crate::run::Settings;
use crate::{signals, stderr};

pub struct Grader<'a> {
    pub options: &'a RunOptions,
    pub settings: &'a Settings,
    pub config: &'a EvalConfig,
    pub judge_name: Option<String>,
    pub agent: &'a Agent,
    /// Of `--record` or of `--replay`.
    pub tapes: Option<&'a Tapes>,
    /// Takes the trials that cannot be stored where they belong.
    pub spare_tapes: &'a Tapes,
    /// How many trials those are.
    pub misplaced: AtomicUsize,
    pub cache: &'a Cache,
    pub cases_dir: &'a Path,
    pub reader: &'a Reader,
    /// What the command line says of every trial.
    pub command: &'a Provenance,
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
            (_, Some(signal)) => vec![AssertionResult::ended_by(
                Cause::Signal,
                format!("stopped by {signal}"),
            )],
            (Ok(outcomes), None) => outcomes,
            (Err(error), None) => {
                let (cause, message) = (
                    Cause::of(&error).unwrap_or(Cause::Setup),
                    format!("{error:#}"),
                );
                let tapes = self.tapes.filter(|_| self.options.live && !cause.is_flaw());
                if let Some(Err(error)) =
                    tapes.map(|tapes| tapes.store_error(case, epoch, cause, &message))
                {
                    stderr::warn(format_args!("{}: {error:#}", case.id));
                }
                vec![AssertionResult::ended_by(cause, message)]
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
        if let Some(tapes) = self.tapes.filter(|_| self.options.live) {
            tapes.require_writable(case)?;
        }
        if case.is_task {
            self.try_task(case, trial)
        } else {
            self.try_case(case, trial)
        }
    }

    /// Stores a trial under `--record`. Says whether it is kept anywhere.
    pub fn record(&self, trial: &NewTrial) -> bool {
        let rescue = |error| {
            self.rescue(trial, &error);
            true
        };
        self.tapes
            .is_some_and(|tapes| tapes.store(trial).unwrap_or_else(rescue))
    }

    /// Keeps a trial that could not be stored. It is paid for, and its grade stands.
    pub fn rescue(&self, trial: &NewTrial, error: &anyhow::Error) {
        self.misplaced.fetch_add(1, Ordering::Relaxed);
        let fate = match self.spare_tapes.store(trial) {
            Ok(_) => format!("it is in {} instead", self.spare_tapes.path.display()),
            Err(_) => "only its grade is kept".to_owned(),
        };
        stderr::warn(format_args!("{}: {error:#}; {fate}", trial.case.id));
    }
}
