//! A case bundle on disk. A recording is one too.

mod baseline_assertions;
mod draft;
mod layout;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nexus_base::{Cause, Folder};

pub use self::draft::{Draft, write_journal};
pub use self::layout::{
    ASSERTIONS_FILE, About, CASE_FILE, CHECKS_FILE, CONFIG_FILE, ExpectedError, FINDINGS_FILE,
    INPUTS_FILE, JOURNAL_FOLDER, TESTS_FOLDER, WORKSPACE_FOLDER, inputs_yaml, read_inputs,
};
use crate::input::RunInput;
use crate::journal::{HEADER_FILE, Journal, RunEnd, RunHeader};
use crate::wire::MAX_CONFIG_BYTES;

pub struct Bundle {
    pub folder: Folder,
    /// Its recording, or `None` if the case has never been recorded.
    pub journal: Option<Arc<Journal>>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "there is no case at {}", path.display());
        Self::read(Folder::open(path)?)
    }

    pub fn read(folder: Folder) -> Result<Self> {
        ensure!(
            folder.has(CONFIG_FILE) || folder.has(INPUTS_FILE),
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

    pub fn input(&self) -> Result<RunInput> {
        read_input(&self.folder, self.run_header())
    }
}

/// What a bundle gives the engine, with the request's other fields if we recorded it.
pub fn read_input(bundle: &Folder, recorded: Option<&RunHeader>) -> Result<RunInput> {
    let input = RunInput {
        config: bundle.text(CONFIG_FILE, MAX_CONFIG_BYTES)?,
        config_path: Some(bundle.path().join(CONFIG_FILE).display().to_string()),
        inputs: read_inputs(bundle, INPUTS_FILE)?,
        ..RunInput::default()
    };
    Ok(with_request_of(recorded, input))
}

/// The input, with the other fields of the request that was recorded.
pub fn with_request_of(recorded: Option<&RunHeader>, input: RunInput) -> RunInput {
    match recorded.cloned() {
        Some(RunHeader {
            max_turns,
            metadata,
            overlay,
            default_role,
            request,
            mcp_servers,
            program,
            ..
        }) => RunInput {
            max_turns,
            metadata,
            overlay,
            default_role,
            extras: request,
            mcp_servers,
            program,
            ..input
        },
        None => input,
    }
}
