//! The flags of `nexus eval run`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::selection::Selection;

pub const MAX_EPOCHS: u32 = 10_000;

const AGENT: &str = "The agent";
const MODE: &str = "Live or replayed (with none of these, each case's own recording is graded)";
const TRIALS: &str = "Trials and reports";

#[derive(Args)]
#[command(group = ArgGroup::new("fresh").multiple(true))]
pub struct RunOptions {
    #[command(flatten)]
    pub(super) selection: Selection,
    /// The config of the agent that works on tasks [default: a terminal agent, which needs --model]
    #[arg(long, value_name = "FILE", help_heading = AGENT)]
    pub(super) agent: Option<PathBuf>,
    /// Run each task's reference solution in place of an agent
    #[arg(long, conflicts_with_all = ["agent", "model"], help_heading = AGENT)]
    pub(super) oracle: bool,
    /// Replace core.models.default with a role, or with a model such as openai/gpt-5
    #[arg(long, value_name = "ROLE|VENDOR/MODEL", help_heading = AGENT)]
    pub(super) model: Option<String>,
    /// Run each case or task for real
    #[arg(long, group = "fresh", help_heading = MODE)]
    pub live: bool,
    /// Also grade `semantic` assertions, with the judge in --config
    #[arg(long, group = "fresh", help_heading = MODE)]
    pub(super) full: bool,
    /// Store the new recording, command results and verdicts in each case
    #[arg(long, requires = "fresh", help_heading = MODE)]
    pub(super) update: bool,
    /// Store each trial in this folder
    #[arg(long, value_name = "DIR", requires = "live", help_heading = MODE)]
    pub(super) record: Option<PathBuf>,
    /// Grade the trials in this folder, with no model and no image
    #[arg(long, value_name = "DIR", conflicts_with_all = ["live", "update"], help_heading = MODE)]
    pub(super) replay: Option<PathBuf>,
    /// How many trials each case gets [default: 1, or as many as --replay has]
    #[arg(long, value_name = "N", conflicts_with = "update", help_heading = TRIALS,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_EPOCHS)))]
    pub(super) epochs: Option<u32>,
    /// How many trials run at once [default: the number of CPUs, 4 at most]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, help_heading = TRIALS)]
    pub(super) parallel: usize,
    /// Where each run's reports go [default: tests/eval/reports]
    #[arg(long, value_name = "DIR", help_heading = TRIALS)]
    pub(super) report_dir: Option<PathBuf>,
    /// Go on with the last such run in --report-dir, and keep its finished trials
    #[arg(long, help_heading = TRIALS)]
    pub(super) resume: bool,
    /// If false, the report's mode reads `full`; nothing else changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true", help_heading = TRIALS,
          default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) deterministic: bool,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE", help_heading = TRIALS)]
    pub(super) config: Option<PathBuf>,
}
