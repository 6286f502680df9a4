//! Summaries, cleared results and notes. Go Nexus spells some of these in snake case.

use serde::{Deserialize, Serialize};

payload! {
    CompactionTrigger {
        reason: CompactionReason,
        message_count: u64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionReason {
    ContextWindowGate,
    /// A provider refused the request as too long.
    ContextError,
    /// Go Nexus words this one freely.
    #[default]
    #[serde(other)]
    Threshold,
}

payload! {
    /// The summary is in the conversation's next request.
    Compacted {
        message_count: u64,
        prev_count: u64,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SummaryReplaced {
    pub original_tokens: u64,
    pub summary_tokens: u64,
    pub preserved_kinds: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultCleared {
    pub tool_call_id: String,
    pub tool: String,
    pub original_size: u64,
    pub cleared_at_turn: u64,
    pub reason: ClearingReason,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClearingReason {
    #[default]
    Age,
    SubsequentCall,
}

payload! {
    NoteKey {
        key: String,
    }
}

payload! {
    NoteKeys {
        keys: Vec<String>,
    }
}
