//! A case bundle on disk. A recording is one too.

mod baseline_assertions;
mod draft;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use draft::{
    Draft, lock_folder, refuse_link, replace_file, replace_folder, replace_folder_with,
    replace_json, require_writable, write_journal,
};
use serde::{Deserialize, Serialize};

use crate::failure::{Cause, ErrorCode};
use crate::folder::{Folder, LARGE_FILE};
use crate::journal::{HEADER_FILE, Journal, RunEnd, RunHeader};
use crate::task::Task;
use crate::wire::MAX_CONFIG_BYTES;

pub const CASE_FILE: &str = "case.yaml";
pub const CONFIG_FILE: &str = "input/config.yaml";
pub const INPUTS_FILE: &str = "input/inputs.yaml";
pub const WORKSPACE_FOLDER: &str = "input/workspace";
pub const TESTS_FOLDER: &str = "tests";
pub const JOURNAL_FOLDER: &str = "journal";
pub const ASSERTIONS_FILE: &str = "assertions.yaml";
pub const CHECKS_FILE: &str = "checks.json";
/// The `checks` and `changes` of a response of schema 2.
pub const FINDINGS_FILE: &str = "findings.json";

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect_error: Option<ExpectedError>,
}

/// How a run is meant to fail.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expect_error takes an error's code, such as TIMEOUT, or its cause, such as policy_block"
)]
pub enum ExpectedError {
    Code(ErrorCode),
    Cause(Cause),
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

pub fn read_inputs(folder: &Folder, name: &str) -> Result<Vec<String>> {
    Ok(folder
        .yaml::<Inputs>(name, LARGE_FILE)?
        .inputs
        .unwrap_or_default())
}

pub struct Bundle {
    pub folder: Folder,
    /// `None` if the case has never been recorded.
    pub journal: Option<Arc<Journal>>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "there is no case at {}", path.display());
        Self::read(Folder::open(path)?)
    }

    pub fn read(folder: Folder) -> Result<Self> {
        ensure!(
            folder.has(CONFIG_FILE),
            "{} has no {CONFIG_FILE}; if it is a folder of cases, name one of them",
            folder.path().display()
        );
        let recorded = folder.join(JOURNAL_FOLDER);
        let journal = recorded
            .has(HEADER_FILE)
            .then(|| Journal::load(&recorded))
            .transpose()?;
        Ok(Self {
            folder,
            journal: journal.map(Arc::new),
        })
    }

    pub fn recording(&self) -> Result<&Arc<Journal>> {
        let missing = || {
            format!(
                "{} has no recording in {JOURNAL_FOLDER}/; make one with `nexus eval run --live --update`",
                self.folder.path().display()
            )
        };
        self.journal.as_ref().with_context(missing)
    }

    pub fn run_header(&self) -> Option<&RunHeader> {
        self.journal.as_ref()?.header.nexus.as_ref()
    }

    /// Whether it holds a run that says something of its agent.
    pub fn is_graded(&self) -> bool {
        self.journal.is_some() && !self.cause().is_some_and(Cause::is_left_out)
    }

    /// Why its run failed, if it did.
    pub fn cause(&self) -> Option<Cause> {
        Some(RunEnd::of(&self.journal.as_ref()?.lines)?.error?.cause)
    }

    pub fn task(&self) -> Result<Task> {
        read_task(&self.folder, self.run_header())
    }
}

/// The task that a bundle describes, with the request's other fields if we recorded it.
pub fn read_task(bundle: &Folder, recorded: Option<&RunHeader>) -> Result<Task> {
    let task = Task {
        config: bundle.text(CONFIG_FILE, MAX_CONFIG_BYTES)?,
        config_path: Some(bundle.path().join(CONFIG_FILE).display().to_string()),
        inputs: read_inputs(bundle, INPUTS_FILE)?,
        ..Task::default()
    };
    Ok(match recorded.cloned() {
        Some(RunHeader {
            max_turns,
            metadata,
            overlay,
            default_role,
            request,
            mcp_servers,
            ..
        }) => Task {
            max_turns,
            metadata,
            overlay,
            default_role,
            extras: request,
            mcp_servers,
            ..task
        },
        None => task,
    })
}
