//! A case bundle on disk. A recording is one too.

mod baseline_assertions;
mod draft;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use draft::{Draft, replace_folder, write_journal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::failure::ErrorCode;
use crate::journal::{HEADER_FILE, Journal, Provenance};
use crate::task::Task;
use crate::text;
use crate::wire::MAX_CONFIG_BYTES;

pub const CASE_FILE: &str = "case.yaml";
pub const CONFIG_FILE: &str = "input/config.yaml";
pub const INPUTS_FILE: &str = "input/inputs.yaml";
pub const WORKSPACE_FOLDER: &str = "input/workspace";
pub const JOURNAL_FOLDER: &str = "journal";
pub const ASSERTIONS_FILE: &str = "assertions.yaml";
pub const CHECKS_FILE: &str = "checks.json";

/// `case.yaml`. The rest of Go Nexus's keys are written for readers, and never read.
#[derive(Default, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    #[serde(skip_deserializing)]
    pub owner: String,
    #[serde(skip_deserializing)]
    pub freshness_days: u32,
    #[serde(skip_deserializing)]
    pub model_baseline: String,
    #[serde(skip_deserializing)]
    pub recorded_at: String,
    /// The run is meant to fail, with this code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect_error: Option<ErrorCode>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a mapping, such as `inputs: [Hello]`")]
struct Inputs {
    inputs: Option<Vec<String>>,
}

pub fn inputs_yaml(inputs: &[String]) -> Result<String> {
    Ok(serde_yaml::to_string(&Inputs {
        inputs: Some(inputs.to_vec()),
    })?)
}

pub fn read_inputs(path: &Path) -> Result<Vec<String>> {
    Ok(read_yaml::<Inputs>(path)?.inputs.unwrap_or_default())
}

/// One of the operator's own YAML files. An agent config never comes through here.
pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_yaml(&text::read_file(path)?, path)
}

pub fn parse_yaml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    nexus_contract::yaml::read(text, |text| serde_yaml::from_str(text))
        .with_context(|| path.display().to_string())
}

pub struct Bundle {
    pub path: PathBuf,
    /// `None` if the case has never been recorded.
    pub journal: Option<Arc<Journal>>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "there is no case at {}", path.display());
        ensure!(
            path.join(CONFIG_FILE).exists(),
            "{} has no {CONFIG_FILE}; if it is a folder of cases, name one of them",
            path.display()
        );
        let folder = path.join(JOURNAL_FOLDER);
        let journal = folder
            .join(HEADER_FILE)
            .exists()
            .then(|| Journal::load(&folder))
            .transpose()?;
        Ok(Self {
            path: path.to_owned(),
            journal: journal.map(Arc::new),
        })
    }

    pub fn recording(&self) -> Result<&Arc<Journal>> {
        let missing = || {
            format!(
                "{} has no recording in {JOURNAL_FOLDER}/; make one with `run --live --update`",
                self.path.display()
            )
        };
        self.journal.as_ref().with_context(missing)
    }

    pub fn task(&self) -> Result<Task> {
        read_task(
            &self.path,
            self.journal
                .as_ref()
                .and_then(|journal| journal.header.nexus.as_ref()),
        )
    }
}

/// The task that a bundle describes, with the request's other fields if we recorded it.
pub fn read_task(bundle: &Path, recorded: Option<&Provenance>) -> Result<Task> {
    let config = text::read_file(&bundle.join(CONFIG_FILE))?;
    ensure!(
        config.len() <= MAX_CONFIG_BYTES,
        "{CONFIG_FILE} is over the limit of {} MiB",
        MAX_CONFIG_BYTES >> 20
    );
    let task = Task {
        config,
        config_path: Some(bundle.join(CONFIG_FILE).display().to_string()),
        inputs: read_inputs(&bundle.join(INPUTS_FILE))?,
        ..Task::default()
    };
    Ok(match recorded.cloned() {
        Some(Provenance {
            max_turns,
            metadata,
            overlay,
            default_role,
            ..
        }) => Task {
            max_turns,
            metadata,
            overlay,
            default_role,
            ..task
        },
        None => task,
    })
}
