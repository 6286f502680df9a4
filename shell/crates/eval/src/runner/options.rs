//! Which trials a suite is to run, and how.

use std::path::PathBuf;

use crate::selection::Selection;

pub const MAX_EPOCHS: u32 = 10_000;

/// What the flags of `nexus eval run` ask for, beside the settings of each run.
#[derive(Default)]
pub struct RunOptions {
    pub selection: Selection,
    pub agent: Option<PathBuf>,
    pub oracle: bool,
    pub model: Option<String>,
    pub live: bool,
    pub full: bool,
    pub update: bool,
    pub record: Option<PathBuf>,
    pub replay: Option<PathBuf>,
    pub regrade: bool,
    /// The limit on what is stored, or read, of each step's snapshot.
    pub max_snapshot: u64,
    /// Whether it is `nexus eval audit`, which is live, and by the oracle.
    pub audit: bool,
    pub epochs: Option<u32>,
    pub timeout_multiplier: f64,
    pub parallel: usize,
    pub report_dir: Option<PathBuf>,
    pub resume: bool,
    pub deterministic: bool,
    pub config: Option<PathBuf>,
}

/// What `nexus eval shell` adds to those.
pub struct ShellOptions {
    pub epoch: u32,
    pub step: Option<String>,
    pub with_tests: bool,
    pub with_solution: bool,
    pub command: Vec<String>,
}

impl RunOptions {
    /// Under `--regrade`, `--update` is for the recordings.
    pub fn updates_cases(&self) -> bool {
        self.update && !self.regrade
    }

    /// Whether its trials need environments.
    pub fn runs_commands(&self) -> bool {
        self.live || self.regrade
    }
}
