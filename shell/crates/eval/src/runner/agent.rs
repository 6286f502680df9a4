//! Who works on a suite's tasks. A case brings its own config.

use anyhow::Result;
use nexus_base::{fingerprint, paths, text};
use nexus_record::wire::MAX_CONFIG_BYTES;

use super::options::RunOptions;

const TERMINAL_CONFIG: &str = include_str!("../../agents/terminal.yaml");
pub const DEFAULT_NAME: &str = "default";

pub enum ChosenAgent {
    Oracle,
    Given { config: String, path: String },
    Default,
}

impl ChosenAgent {
    pub fn chosen_by(options: &RunOptions) -> Result<Self> {
        Ok(match &options.agent {
            Some(path) => Self::Given {
                config: text::read_file(&paths::expand_home(path), MAX_CONFIG_BYTES)?,
                path: path.display().to_string(),
            },
            None if options.oracle => Self::Oracle,
            None => Self::Default,
        })
    }

    /// Tells its recordings from another agent's. The default's outlasts changes to its config.
    pub fn name(&self) -> String {
        match self {
            Self::Oracle => "oracle".to_owned(),
            Self::Given { config, .. } => {
                format!("agent-{}", fingerprint::<4>(config))
            }
            Self::Default => DEFAULT_NAME.to_owned(),
        }
    }

    /// The config and where it is from, or `None` for the oracle.
    pub fn config(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Oracle => None,
            Self::Given { config, path } => Some((config, Some(path))),
            Self::Default => Some((TERMINAL_CONFIG, None)),
        }
    }
}
