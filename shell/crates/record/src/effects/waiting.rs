//! Waiting for slow effects.

use serde::{Deserialize, Serialize};

use super::effect::Effect;

/// Names a slow effect that has begun. A run counts them from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PendingId(pub u32);

#[derive(Default, Serialize, Deserialize)]
pub struct Wait {
    #[serde(skip)]
    pub among: Vec<PendingId>,
}

impl Effect for Wait {
    const KIND: &'static str = "effect.wait";

    /// The one that was done first.
    type Output = PendingId;

    fn accepts(&self, recorded: &PendingId) -> bool {
        self.among.contains(recorded)
    }
}
