//! The gateway: a server on a trial's loopback, through which an agent program, or a task's tests,
//! call the operator's models. No client is trusted. It never gives one a key, admits only what it
//! knows, holds them to their limits, and journals each call.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod admission;
mod api;
mod blame;
mod budget;
mod conversations;
mod denial;
mod faults;
mod forwarding;
mod gateway;
mod models;
mod prompt;
mod recorder;
mod redaction;
mod relay;
mod route;
mod server;
mod state;
pub mod variables;

pub use self::api::{api_name, serves};
pub use self::denial::{Denial, DenialKind};
pub use self::gateway::{Calls, Client, Gateway};
pub use self::models::{Models, vendor_name, vendor_of};
