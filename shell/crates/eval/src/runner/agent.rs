//! Who does the work: the agent that the command names, or else a suite's or a case's own.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use nexus_base::{Failure, fingerprint, paths, text};
use nexus_record::wire::MAX_CONFIG_BYTES;
use nexus_trial::Reader;

use super::options::RunOptions;

const TERMINAL_CONFIG: &str = include_str!("../../agents/terminal.yaml");
pub const DEFAULT_NAME: &str = "default";

pub enum ChosenAgent {
    Oracle,
    Given(AgentFile),
    Default,
}

pub struct AgentFile {
    pub config: String,
    pub path: String,
    digest: OnceLock<Result<Option<String>, Failure>>,
}

impl AgentFile {
    pub fn new(path: &Path, config: String) -> Self {
        Self {
            config,
            path: path.display().to_string(),
            digest: OnceLock::new(),
        }
    }

    /// That of what its config means, which is worked out once for all its trials.
    pub fn digest(&self) -> Result<Option<String>, Failure> {
        self.digest
            .get_or_init(|| Reader::config(&self.config))
            .clone()
    }
}

impl ChosenAgent {
    pub fn chosen_by(options: &RunOptions) -> Result<Self> {
        Ok(match &options.agent {
            Some(path) => {
                let config = text::read_file(&paths::expand_home(path), MAX_CONFIG_BYTES)?;
                Self::Given(AgentFile::new(path, config))
            }
            None if options.oracle => Self::Oracle,
            None => Self::Default,
        })
    }

    pub fn file(&self) -> Option<&AgentFile> {
        match self {
            Self::Given(file) => Some(file),
            Self::Oracle | Self::Default => None,
        }
    }

    /// Tells its recordings from another agent's. The default's outlasts changes to its config.
    pub fn name(&self) -> String {
        match self {
            Self::Oracle => "oracle".to_owned(),
            Self::Given(file) => format!("agent-{}", fingerprint::<4>(&file.config)),
            Self::Default => DEFAULT_NAME.to_owned(),
        }
    }

    /// A task's config and where it is from, or `None` for the oracle.
    pub fn config(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Oracle => None,
            Self::Given(file) => Some((&file.config, Some(&file.path))),
            Self::Default => Some((TERMINAL_CONFIG, None)),
        }
    }
}
