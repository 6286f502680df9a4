//! What the shell and the engine agree on besides the WIT interface: the journal's payloads,
//! which cross as JSON, and the spelling of durations.

pub mod duration;
pub mod events;
pub mod json;
