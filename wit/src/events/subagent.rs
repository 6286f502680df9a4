//! Subagents and workers.

use super::{AskedCall, Usage};

payload! {
    SubagentTask {
        #[serde(rename = "SpawnID")]
        spawn_id: String,
        #[serde(rename = "ParentTurnID")]
        parent_turn_id: String,
        task: String,
        model_role: String,
    }
}

payload! {
    SubagentIteration {
        #[serde(rename = "SpawnID")]
        spawn_id: String,
        #[serde(rename = "ParentTurnID")]
        parent_turn_id: String,
        /// Its number, from 0.
        iteration: u64,
        content: String,
        tool_calls: Vec<AskedCall>,
    }
}

payload! {
    SubagentResult {
        #[serde(rename = "SpawnID")]
        spawn_id: String,
        #[serde(rename = "ParentTurnID")]
        parent_turn_id: String,
        result: String,
        error: String,
        iterations: u64,
        tokens_used: Usage,
        #[serde(rename = "CostUSD")]
        cost_usd: f64,
    }
}
