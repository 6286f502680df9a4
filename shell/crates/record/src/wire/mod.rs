//! The protocol. Harnesses are pinned to these names, types and this order.

mod extras;
mod fields;
mod findings;
mod messages;
mod request;
mod response;
mod schema_2;
pub mod session;

pub use self::extras::Fields2;
pub use self::findings::{Changes, CheckResult, Findings};
pub use self::request::{ConfigSource, MAX_CONFIG_BYTES, MAX_REQUEST_BYTES, Rejection, Request};
pub use self::response::{Response, Schema, Spelling};
