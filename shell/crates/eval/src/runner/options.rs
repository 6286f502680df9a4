//! Which trials a command is to run, and how.

use std::path::PathBuf;

use crate::selection::Selection;

pub const MAX_EPOCHS: u32 = 10_000;

/// What the flags of `nexus eval run` ask for, beside the settings of each run. It names one
/// variant: one agent with one model.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub selection: Selection,
    pub agent: Option<PathBuf>,
    /// Whether that names an agent program, and not a config.
    pub is_program: bool,
    pub oracle: bool,
    pub model: Option<String>,
    /// Whether the command runs other variants too.
    pub has_siblings: bool,
    pub live: bool,
    /// Whether a live run first tries each recording, and keeps those that stand.
    pub only_stale: bool,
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
    /// Whether it prints no result.
    pub is_quiet: bool,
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

    /// Those that replay what these record.
    pub fn replaying(&self) -> Self {
        Self {
            live: false,
            record: None,
            replay: self.record.clone(),
            ..self.clone()
        }
    }

    /// Whether its trials need environments.
    pub fn runs_commands(&self) -> bool {
        self.live || self.regrade
    }
}
