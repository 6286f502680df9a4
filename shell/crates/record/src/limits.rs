//! The limits that an operator can set. The host and the gateway enforce them.

use std::time::Duration;

use nexus_base::{Cause, Failure};
use serde::{Deserialize, Serialize};

/// Requests that may go out for each allowed model call, on average, retries included.
const SENDS_PER_STEP: u64 = 10;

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

impl Limits {
    /// What is left of them for a trial's next step.
    pub fn less(self, calls: u64, tokens: u64) -> Self {
        Self {
            max_steps: self.max_steps.saturating_sub(calls),
            max_tokens: self.max_tokens.map(|max| max.saturating_sub(tokens)),
            ..self
        }
    }

    /// Whether another model call may follow so many, which used so many tokens.
    pub fn admit_call(&self, calls: u64, spent: u64) -> Result<(), Failure> {
        let max_steps = self.max_steps;
        if calls >= max_steps {
            return Err(Failure::new(
                Cause::StepLimit,
                format!("the step limit of {max_steps} model calls ran out; raise --max-steps"),
            ));
        }
        match self.max_tokens {
            Some(max) if spent >= max => Err(Failure::new(
                Cause::TokenLimit,
                format!("the run used {spent} tokens, and the limit is {max}; raise --max-tokens"),
            )),
            _ => Ok(()),
        }
    }

    /// The same for a request of any kind.
    pub fn admit_send(&self, sends: u64, spent: u64) -> Result<(), Failure> {
        self.admit_call(sends / SENDS_PER_STEP, spent)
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
