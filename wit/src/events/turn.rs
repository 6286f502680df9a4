//! A turn, from the user's input to the answer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    System,
    User,
    Assistant,
    #[default]
    #[serde(other)]
    Other,
}

payload! {
    Input {
        content: String,
    }
}

payload! {
    /// The assistant's answer, or the system's notice.
    Output {
        content: String,
        role: Author,
        #[serde(rename = "TurnID")]
        turn_id: String,
    }
}

payload! {
    Turn {
        #[serde(rename = "TurnID")]
        turn_id: String,
        /// The main agent's model calls so far.
        iteration: u64,
    }
}

payload! {
    /// A gate or `max_turns` ended the turn with no answer.
    Halted {
        by: String,
        reason: String,
    }
}
