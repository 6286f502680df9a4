//! What all the trials of one `eval run` share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use nexus_base::stderr;
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_trial::{Provenance, Reader, Soundness, TaskHost};

use super::agent::ChosenAgent;
use super::options::RunOptions;
use super::store::{NewTrial, TrialStore};
use crate::eval_config::EvalConfig;
use crate::selection::Case;

pub struct SuiteRun<'a> {
    pub options: &'a RunOptions,
    pub settings: &'a Settings,
    pub config: &'a EvalConfig,
    pub judge_name: Option<String>,
    pub agent: &'a ChosenAgent,
    /// The folder of `--record` or of `--replay`.
    pub store: Option<&'a TrialStore>,
    /// Takes the trials that cannot be stored where they belong.
    pub spare_store: &'a TrialStore,
    /// How many trials those are.
    pub misplaced: AtomicUsize,
    pub cache: &'a Cache,
    pub cases_dir: &'a Path,
    pub reader: &'a Reader,
    /// What the command line says of every trial.
    pub command: &'a Provenance,
    /// By the id of each case.
    pub soundness: BTreeMap<String, Soundness>,
}

impl SuiteRun<'_> {
    pub fn task_host<'a>(&'a self, case: &'a Case) -> anyhow::Result<TaskHost<'a>> {
        Ok(TaskHost {
            settings: self.settings,
            cache: self.cache,
            cases_dir: self.cases_dir,
            files: case.files()?,
        })
    }

    /// Stores a trial under `--record`. Says whether it is kept anywhere.
    pub fn record(&self, trial: &NewTrial) -> bool {
        let rescue = |error| {
            self.rescue(trial, &error);
            true
        };
        self.store
            .is_some_and(|store| store.store(trial).unwrap_or_else(rescue))
    }

    /// Keeps a trial that could not be stored. It is paid for, and its grade stands.
    pub fn rescue(&self, trial: &NewTrial, error: &anyhow::Error) {
        self.misplaced.fetch_add(1, Ordering::Relaxed);
        let fate = match self.spare_store.store(trial) {
            Ok(_) => format!("it is in {} instead", self.spare_store.path.display()),
            Err(_) => "only its grade is kept".to_owned(),
        };
        stderr::warn(format_args!("{}: {error:#}; {fate}", trial.case.id));
    }
}
