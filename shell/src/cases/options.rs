//! The flags of `nexus eval run`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::selection::Selection;

pub const MAX_EPOCHS: u32 = 10_000;

#[derive(Args)]
#[command(group = ArgGroup::new("fresh").multiple(true))]
pub struct RunOptions {
    #[command(flatten)]
    pub(super) selection: Selection,
    /// Where each run's reports go [default: tests/eval/reports]
    #[arg(long, value_name = "DIR")]
    pub(super) report_dir: Option<PathBuf>,
    /// The config of the agent that works on tasks [default: a terminal agent, which needs --model]
    #[arg(long, value_name = "FILE")]
    pub(super) agent: Option<PathBuf>,
    /// Run each task's reference solution in place of an agent
    #[arg(long, conflicts_with_all = ["agent", "model"])]
    pub(super) oracle: bool,
    /// Replace core.models.default with a role, or with a model such as openai/gpt-5
    #[arg(long, value_name = "ROLE|VENDOR/MODEL")]
    pub(super) model: Option<String>,
    /// How many trials each case gets [default: 1, or as many as --replay has]
    #[arg(long, value_name = "N", conflicts_with = "update", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_EPOCHS)))]
    pub(super) epochs: Option<u32>,
    /// How many trials run at once [default: the number of CPUs, 4 at most]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub(super) parallel: usize,
    /// If false, the report's mode reads `full`; nothing else changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true",
          default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) deterministic: bool,
    /// Also grade `semantic` assertions, with the judge in --config
    #[arg(long, group = "fresh")]
    pub(super) full: bool,
    /// Run each case or task for real
    #[arg(long, group = "fresh")]
    pub live: bool,
    /// Store the new recording, command results and verdicts in each case
    #[arg(long, requires = "fresh")]
    pub(super) update: bool,
    /// Store each trial in this folder
    #[arg(long, value_name = "DIR", requires = "live")]
    pub(super) record: Option<PathBuf>,
    /// Grade the trials in this folder, with no model and no image
    #[arg(long, value_name = "DIR", conflicts_with_all = ["live", "update"])]
    pub(super) replay: Option<PathBuf>,
    /// Go on with the last such run in --report-dir, and keep its finished trials
    #[arg(long)]
    pub(super) resume: bool,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
}
