//! What every part of the shell needs: failures, deadlines, signals, paths, untrusted folders and
//! the lines that go to the operator.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod deadline;
pub mod env;
pub mod failure;
mod fingerprint;
pub mod folder;
pub mod git;
pub mod holes;
mod listing;
pub mod log;
pub mod output;
pub mod paths;
pub mod scratch;
mod shard;
pub mod signals;
pub mod slow;
pub mod staging;
pub mod stderr;
mod sync;
pub mod text;
pub mod workers;

pub use self::deadline::{Deadline, SLICE};
pub use self::env::variable;
pub use self::failure::{Cause, EngineResult, ErrorCode, Failure, HOST_FAULT, Scoring};
pub use self::fingerprint::fingerprint;
pub use self::folder::{Folder, LARGE_FILE, SMALL_FILE};
pub use self::listing::{Change, Listing, MAX_ENTRIES};
pub use self::log::Filter;
pub use self::scratch::Scratch;
pub use self::shard::Shard;
pub use self::slow::SlowEffect;
pub use self::staging::staged;
pub use self::stderr::{Warnings, one_line};
pub use self::sync::{OnceMap, lock};
pub use self::text::{clip, over, shorten};
