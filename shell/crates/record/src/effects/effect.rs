//! What an effect is.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const KIND_PREFIX: &str = "effect.";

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
        $(impl $crate::effects::effect::Effect for $effect {
            const KIND: &'static str = $kind;
            type Output = $output;
        })*
    };
}

pub(super) use effects;
