//! What the shell and the engine agree on besides the WIT interface: the journal's events, how
//! they fold into a response, and the spelling of the text that both sides read.

#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod arguments;
pub mod duration;
pub mod ending;
pub mod events;
pub mod json;
pub mod prices;
pub mod replies;
pub mod secrets;
pub mod tally;
pub mod text;
pub mod yaml;
