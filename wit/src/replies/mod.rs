//! Reads a model's reply out of each API's format. The engine and the gateway both do so.

pub mod chat;
mod errors;
pub mod gemini;
pub mod messages;
mod parts;
mod reply;
pub mod responses;

pub use self::errors::{ErrorClass, ServerError, quote};
pub use self::parts::items;
pub use self::reply::{Content, Reply};
