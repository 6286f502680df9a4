//! What the engine can ask of the world, and what it gets back, as the journal stores it.
//!
//! These types belong to the recording format and not to the WIT interface, so that either can
//! change without the other. A field that is added needs a default, which is then what older
//! recordings mean. A field that serde skips is neither stored nor compared in a replay.

pub mod clock;
pub mod commands;
pub mod files;
pub mod grants;
pub mod harness;
pub mod http;
pub mod mcp;
pub mod search;
pub mod waiting;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const KIND_PREFIX: &str = "effect.";
/// The kinds that a replay need not repeat.
pub const OPTIONAL_KINDS: [&str; 6] = [
    clock::Elapsed::KIND,
    clock::TimeLeft::KIND,
    clock::StartTimer::KIND,
    files::Locate::KIND,
    commands::DescribeEnvironment::KIND,
    // Older recordings have this in its place.
    "effect.commands_available",
];

pub trait Effect: Serialize + DeserializeOwned {
    /// The type of its journal line.
    const KIND: &'static str;

    type Output: Serialize + DeserializeOwned;

    /// The output in a replay whose recording lacks this effect. With `None`, that is a divergence.
    fn if_unrecorded() -> Option<Self::Output> {
        None
    }

    /// Whether this recorded output can answer the call.
    fn accepts(&self, _recorded: &Self::Output) -> bool {
        true
    }
}

/// The payload of an effect's journal line.
#[derive(Serialize, Deserialize)]
pub struct EffectRecord<Call, Output> {
    pub call: Call,
    pub result: Output,
}

/// Declares effects that a replay must find in its recording.
macro_rules! effects {
    ($($effect:ty = $kind:literal -> $output:ty;)*) => {
        $(impl crate::effects::Effect for $effect {
            const KIND: &'static str = $kind;
            type Output = $output;
        })*
    };
}
use effects;
