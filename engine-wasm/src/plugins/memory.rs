//! The plugins that choose how much of a conversation the ReAct agent keeps.

use super::{Boot, Invalid, Plugin};
use crate::config::Count;

settings! {
    /// Keeps the newest messages. The user's request always stays, and a call stays with its results.
    pub struct Capped {
        max_messages: Count = Count(100),
    }
    no_effect {
        persist: bool,
    }
}

impl Plugin for Capped {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        boot.parts
            .histories
            .push((boot.id.clone(), Some(self.max_messages.as_usize())));
        Ok(())
    }
}

settings! {
    /// Keeps every message.
    pub struct Simple {}
}

impl Plugin for Simple {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        boot.parts.histories.push((boot.id.clone(), None));
        Ok(())
    }
}
