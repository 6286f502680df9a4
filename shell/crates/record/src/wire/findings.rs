//! What schema 2 adds to a response.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// What schema 2 adds, beyond what the tally of a run has.
#[derive(Default)]
pub struct Extension {
    pub findings: Findings,
    /// The run in ATIF, or `None` if no session began.
    pub trajectory: Option<Box<RawValue>>,
}

/// What is found once the agent has gone. A recording stores it, since a replay has no workspace.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub checks: Vec<CheckResult>,
    pub changes: Changes,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    pub kind: String,
    pub pass: bool,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub files: Vec<String>,
    pub diff: String,
    /// Those of `files` that `diff` leaves out.
    pub omitted: Vec<String>,
    /// Whether `diff` holds every change.
    pub complete: bool,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            diff: String::new(),
            omitted: Vec::new(),
            complete: true,
        }
    }
}
