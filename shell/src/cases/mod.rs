//! Grading: `nexus eval run`, and the commands that prepare for it and work on its results.

mod agent;
mod baseline;
mod case_trial;
mod eval_config;
mod export;
mod freshness;
mod go_journal;
mod grader;
mod judge;
mod ledger;
mod merge;
mod options;
mod prepare;
mod promote;
mod report;
mod selection;
mod suite;
mod tapes;
mod task_trial;
mod view;

pub use baseline::{BaselineOptions, baseline};
pub use export::{ExportOptions, export};
pub use merge::{MergeOptions, merge};
pub use options::RunOptions;
pub use prepare::{PrepareOptions, prepare};
pub use promote::{PromoteOptions, promote};
pub use suite::run;
pub use view::{ViewOptions, view};
