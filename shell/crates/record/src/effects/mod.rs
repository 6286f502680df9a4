//! What the engine can ask of the world, and what it gets back, as the journal stores it.
//!
//! These types belong to the recording format and not to the WIT interface, so that either can
//! change without the other. A field that is added needs a default, which is then what older
//! recordings mean. A field that serde skips is neither stored nor compared in a replay.

pub mod clock;
pub mod commands;
mod effect;
pub mod files;
pub mod grants;
pub mod harness;
pub mod http;
pub mod mcp;
pub mod search;
pub mod waiting;

pub use self::effect::{Effect, EffectRecord, KIND_PREFIX};
use crate::connections::Connection;

/// The kinds that a replay need not repeat.
pub const OPTIONAL_KINDS: [&str; 7] = [
    Connection::KIND,
    clock::Elapsed::KIND,
    clock::TimeLeft::KIND,
    clock::StartTimer::KIND,
    files::Locate::KIND,
    commands::DescribeEnvironment::KIND,
    // Older recordings have this in its place.
    "effect.commands_available",
];
