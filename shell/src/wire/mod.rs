//! The protocol. Harnesses are pinned to these names, types and this order.

mod extras;
mod messages;
mod request;
mod response;
mod schema_2;
pub mod session;

#[cfg(test)]
pub use extras::Fields2;
pub use request::{ConfigSource, MAX_CONFIG_BYTES, MAX_REQUEST_BYTES, Rejection, Request};
pub use response::{Response, Spelling};
pub use schema_2::{Changes, CheckResult, Extension, Findings};

#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    One = 1,
    Two = 2,
}
