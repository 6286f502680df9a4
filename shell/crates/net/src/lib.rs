//! The one HTTP stack, and what is built on it: calls to models with the operator's credentials,
//! and the way out of a container's network.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod address;
pub mod client;
mod egress;
pub mod models;
mod runtime;

pub use self::address::Address;
pub use self::client::{HttpError, Incoming};
pub use self::egress::Egress;
pub use self::models::{CallOutcome, Endpoint, KeyHolder, ModelCall};
pub use self::runtime::{Pending, block_on};
