//! Many trials: cases, suites and batches, their checkpoints and reports, and the commands that work on
//! those.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod baseline;
pub mod batch;
mod behaviour;
mod case;
mod case_id;
mod checkpoint;
mod compare;
mod diff;
mod eval_config;
mod export;
mod init;
mod merge;
mod prepare;
mod promote;
mod recordings;
mod report;
mod run_log;
pub mod runner;
mod selection;
mod statistics;
mod suite;
mod view;

pub use self::baseline::{BaselineOptions, baseline};
pub use self::case_id::{case_id, case_path};
pub use self::compare::{CompareOptions, Format, compare};
pub use self::diff::diff;
pub use self::export::export;
pub use self::init::init;
pub use self::merge::merge;
pub use self::prepare::{PrepareOptions, prepare, prune};
pub use self::promote::{PromoteOptions, promote};
pub use self::selection::{NamePattern, Selection};
pub use self::view::view;
