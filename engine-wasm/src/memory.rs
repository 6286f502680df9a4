//! The plugins that choose how much of a conversation the ReAct agent keeps.

use crate::config::Count;
use crate::plugin::{Boot, Invalid, Plugin};

/// Each active memory plugin's id, with its cap on messages.
pub type Memories = Vec<(String, Option<usize>)>;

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
        memories.push((boot.id.clone(), Some(self.max_messages.as_usize())));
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
        memories.push((boot.id.clone(), None));
        Ok(())
    }
}
