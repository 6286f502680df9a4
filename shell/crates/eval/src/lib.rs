//! Many trials: suites and batches, their checkpoints and reports, and the commands that work on
//! those.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod baseline;
pub mod batch;
mod checkpoint;
mod eval_config;
mod export;
mod merge;
mod prepare;
mod promote;
mod report;
mod run_log;
pub mod runner;
mod selection;
mod view;

pub use self::baseline::{BaselineOptions, baseline};
pub use self::export::export;
pub use self::merge::merge;
pub use self::prepare::{PrepareOptions, prepare, prune};
pub use self::promote::{PromoteOptions, promote};
pub use self::selection::{NamePattern, Selection, case_id, case_path};
pub use self::view::view;
