//! A turn, from the user's input to the answer.

use serde::{Deserialize, Serialize};

use super::Part;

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
        /// The whole message, if it has images.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        parts: Vec<Part>,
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
    /// A gate, `max_turns` or the harness ended the turn with no answer.
    Halted {
        by: String,
        reason: String,
    }
}

impl Halted {
    pub const BY_MAX_TURNS: &str = "max_turns";
    pub const BY_HARNESS: &str = "harness";
}
