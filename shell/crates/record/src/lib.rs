//! All that is stored or sent, in every released format: requests and responses, effects,
//! journals, bundles and trajectories.

#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod bundle;
mod compare;
pub mod connections;
pub mod effects;
mod input;
pub mod journal;
mod limits;
mod run_folder;
pub mod trajectory;
pub mod wire;

pub use self::compare::{
    common_prefix, compared_parts, first_difference, is_binding, is_same_text, text_difference,
};
pub use self::input::{
    Effort, GoScript, JudgeModel, ProgramName, RunInput, Sampling, Schema2Input, TaskServer,
    TaskTransport,
};
pub use self::limits::{Ceilings, Limits};
pub use self::run_folder::{Keep, Occupant, Pool, RunFolder};
