//! Which trials a suite is to run, and how.

use std::path::PathBuf;

use crate::selection::Selection;

pub const MAX_EPOCHS: u32 = 10_000;

/// What the flags of `nexus eval run` ask for, beside the settings of each run.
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
    pub epochs: Option<u32>,
    pub timeout_multiplier: f64,
    pub parallel: usize,
    pub report_dir: Option<PathBuf>,
    pub resume: bool,
    pub deterministic: bool,
    pub config: Option<PathBuf>,
}
