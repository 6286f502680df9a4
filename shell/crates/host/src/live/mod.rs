//! Everything that a run can do to the world, and every check on it.
//!
//! [`LiveHost::perform`] is the only way to the capabilities. It checks the deadline, scrubs keys from
//! the result and journals it, whatever the effect. Each capability checks its own grants.

mod budget;
mod capabilities;
mod clock;
mod commands;
mod ending;
mod files;
mod harness;
mod host;
mod mcp;
mod models;
mod stalls;
mod waiting;

pub use self::capabilities::{Perform, Place};
pub use self::host::LiveHost;
