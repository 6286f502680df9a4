//! Who does the work: the agent that the command names, or else a suite's or a case's own.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use nexus_base::{Failure, fingerprint, paths, text};
use nexus_program::{Program, is_bundled, is_description};
use nexus_record::wire::MAX_CONFIG_BYTES;
use nexus_trial::Reader;
use nexus_trial::provenance::portable;

use super::options::RunOptions;

const TERMINAL_CONFIG: &str = include_str!("../../agents/terminal.yaml");
pub const DEFAULT_NAME: &str = "default";

pub enum ChosenAgent {
    Oracle,
    Given(AgentFile),
    Program(Arc<Program>),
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
            Some(name) if options.is_program => Self::Program(Program::load(name)?.into()),
            Some(path) => {
                ensure!(
                    path.exists() || !is_bundled(path),
                    "{} is a program; pass it as --agent-program",
                    path.display()
                );
                let config = text::read_file(&paths::expand_home(path), MAX_CONFIG_BYTES)?;
                ensure!(
                    !is_description(&config),
                    "{} describes a program; pass it as --agent-program",
                    path.display()
                );
                Self::Given(AgentFile::new(path, config))
            }
            None if options.oracle => Self::Oracle,
            None => Self::Default,
        })
    }

    pub fn file(&self) -> Option<&AgentFile> {
        match self {
            Self::Given(file) => Some(file),
            Self::Oracle | Self::Program(_) | Self::Default => None,
        }
    }

    pub fn program(&self) -> Option<&Arc<Program>> {
        match self {
            Self::Program(program) => Some(program),
            _ => None,
        }
    }

    /// What the command or a suite calls it, if one names it.
    pub fn given_as(&self) -> Option<&str> {
        self.config()?.1
    }

    /// Tells its recordings from another agent's. The default's outlasts changes to its config.
    pub fn name(&self) -> String {
        match self {
            Self::Oracle => "oracle".to_owned(),
            Self::Given(file) => format!("agent-{}", fingerprint::<4>(&file.config)),
            Self::Program(program) if program.is_bundled() => program.given.clone(),
            // Two folders may have one description, and other code.
            Self::Program(program) => format!(
                "program-{}",
                fingerprint::<4>(&portable(program.given.as_ref()))
            ),
            Self::Default => DEFAULT_NAME.to_owned(),
        }
    }

    /// A task's config, or its program's description, and where it is from, or `None` for the oracle.
    pub fn config(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Oracle => None,
            Self::Given(file) => Some((&file.config, Some(&file.path))),
            Self::Program(program) => Some((&program.text, Some(&program.given))),
            Self::Default => Some((TERMINAL_CONFIG, None)),
        }
    }
}
