//! Agent programs: another vendor's agent, which runs in the trial's environment in the engine's
//! place, and reaches its model through the gateway. Neither it nor its description is trusted.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod description;
mod installed;
mod launch;
mod mounts;
mod program;
pub mod run;
mod template;

pub use self::description::is_description;
pub use self::launch::Launch;
pub use self::program::{Program, is_bundled};
