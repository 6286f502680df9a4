//! The limits that an operator can set. The host crate enforces them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_steps: u64,
    /// The engine's memory, in bytes.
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

/// The most that a case, a task or a recording may ask for. Each is the operator's own limit, if
/// there is one.
#[derive(Clone, Copy)]
pub struct Ceilings {
    pub time: Duration,
    /// The engine's, in bytes.
    pub memory: u64,
    pub fuel: u64,
}

impl Default for Ceilings {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(24 * 60 * 60),
            memory: 4 << 30,
            fuel: 100 * Limits::default().fuel,
        }
    }
}
