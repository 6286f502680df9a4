//! The plugins that choose how much of a conversation the ReAct agent keeps.

use super::Memories;
use crate::config::Count;
use crate::plugin::{Boot, Invalid, Plugin};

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
    type Part = Memories;

    fn install(self, boot: &mut Boot, memories: &mut Memories) -> Result<(), Invalid> {
        memories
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
    type Part = Memories;

    fn install(self, boot: &mut Boot, memories: &mut Memories) -> Result<(), Invalid> {
        memories.histories.push((boot.id.clone(), None));
        Ok(())
    }
}
