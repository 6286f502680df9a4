//! What the operator allows. The default allows nothing.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::NetGrant;
use crate::wire::{ErrorCode, Failure, Tokens};

#[derive(Default)]
pub struct Policy {
    pub allow_all: bool,
    /// Absolute, with links resolved, as are the `write` paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub net: Vec<NetGrant>,
    pub key_variables: Vec<String>,
    pub command_variables: Vec<String>,
    pub command_net: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub max_steps: u64,
    /// In bytes.
    pub max_memory: u64,
    pub fuel: u64,
    pub max_tokens: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_steps: 10_000,
            max_memory: 512 << 20,
            fuel: 1_000_000_000_000,
            max_tokens: None,
        }
    }
}

impl Limits {
    pub fn admit_step(&self, taken: u64) -> Result<(), Failure> {
        if taken < self.max_steps {
            return Ok(());
        }
        Err(Failure::new(
            ErrorCode::Timeout,
            format!(
                "the step limit of {} model calls ran out; raise --max-steps",
                self.max_steps
            ),
        ))
    }

    pub fn admit_spending(&self, spent: Tokens) -> Result<(), Failure> {
        let spent = spent.input.saturating_add(spent.output);
        match self.max_tokens {
            Some(max) if spent >= max => Err(Failure::new(
                ErrorCode::RunFailed,
                format!("the run used {spent} tokens, and the limit is {max}; raise --max-tokens"),
            )),
            _ => Ok(()),
        }
    }
}

/// An environment variable. An empty one counts as unset, as CI systems leave missing secrets empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
