//! Schema 1 of the inspect-mode protocol. Harnesses are pinned to these names, types and this order.

mod request;
mod response;

#[cfg(test)]
pub use request::Fields;
pub use request::{ConfigSource, MAX_CONFIG_BYTES, MAX_REQUEST_BYTES, Rejection, Request};
pub use response::{LineBreaks, Response};

pub const SCHEMA: u32 = 1;
