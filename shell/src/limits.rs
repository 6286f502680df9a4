//! The limits that an operator can set. `sandbox/` enforces them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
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
