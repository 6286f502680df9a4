//! What all the trials of one `eval run` share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use nexus_base::{Failure, Folder, stderr};
use nexus_environment::program_files::ProgramMount;
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_program::Launch;
use nexus_record::RunInput;
use nexus_trial::snapshot::stored::{NewSnapshots, Terms};
use nexus_trial::{Provenance, Reader, Soundness, TaskHost, TrialRecord, TrialSpec};

use super::agent::{AgentFile, ChosenAgent};
use super::judging::{ChosenJudge, Judging};
use super::options::RunOptions;
use super::store::{NewTrial, TrialStore};
use crate::case::Case;

#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub options: &'a RunOptions,
    pub settings: &'a Settings,
    pub judge: &'a ChosenJudge,
    pub judging: Judging,
    pub agent: &'a ChosenAgent,
    /// Its files, if that is a program.
    pub mounts: &'a [ProgramMount],
    /// The folder of `--record` or of `--replay`.
    pub store: Option<&'a TrialStore>,
    /// Takes the trials that cannot be stored where they belong.
    pub spare_store: &'a TrialStore,
    /// How many trials those are.
    pub misplaced: &'a AtomicUsize,
    pub cache: &'a Cache,
    pub cases_dir: &'a Path,
    /// That of its reports.
    pub run_folder: &'a Path,
    pub reader: &'a Reader,
    /// What the command line says of every trial.
    pub command: &'a Provenance,
    /// By the id of each task.
    pub soundness: &'a BTreeMap<String, Soundness>,
}

impl RunContext<'_> {
    pub fn task_host<'a>(&'a self, case: &'a Case) -> anyhow::Result<TaskHost<'a>> {
        Ok(TaskHost {
            settings: self.settings,
            cache: self.cache,
            cases_dir: self.cases_dir,
            files: case.files()?,
        })
    }

    /// The agent program, if there is one, for a live trial.
    pub fn launch(&self) -> anyhow::Result<Option<Launch>> {
        let launch = |program| {
            Launch::new(
                program,
                self.mounts,
                self.options.model.as_deref(),
                self.settings,
            )
        };
        self.agent.program().map(launch).transpose()
    }

    /// That of what the config of a case's run means. A program has none.
    pub fn config_digest(&self, input: &RunInput) -> Result<Option<String>, Failure> {
        if input.program.is_some() {
            return Ok(None);
        }
        let given = self.agent.file();
        given.map_or_else(|| Reader::config(&input.config), AgentFile::digest)
    }

    /// The trial's own folder, from that of the reports.
    pub fn name_of_folder(case: &Case, epoch: u32) -> String {
        format!("trials/{}/{epoch}", case.id)
    }

    pub fn folder_of(&self, case: &Case, epoch: u32) -> PathBuf {
        self.run_folder.join(Self::name_of_folder(case, epoch))
    }

    /// Has a live trial keep its folder, and its snapshots if it is recorded.
    pub fn keep_evidence(&self, spec: &mut TrialSpec, case: &Case, epoch: u32) {
        spec.folder = Some(self.folder_of(case, epoch));
        spec.max_snapshot = self.store.map(|_| self.options.max_snapshot);
    }

    pub fn terms(&self, record: &TrialRecord) -> Terms {
        let grants = &self.settings.grants;
        Terms {
            max_bytes: self.options.max_snapshot,
            secrets: record
                .steps
                .last()
                .map_or_else(|| grants.secrets(), |it| it.secrets(grants)),
        }
    }

    /// Stores a new grade under `--regrade --update`. It stands even if that fails.
    pub fn update(
        &self,
        case: &Case,
        trial: &Folder,
        snapshots: &NewSnapshots,
        write: &dyn Fn() -> anyhow::Result<()>,
    ) {
        if let Some(Err(error)) = self
            .store
            .map(|store| store.update(case, trial, snapshots, write))
        {
            self.misplaced.fetch_add(1, Ordering::Relaxed);
            stderr::warn(format_args!("{}: {error:#}", case.id));
        }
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
