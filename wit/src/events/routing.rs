//! Fan-outs and delegation. Go Nexus spells the latter in snake case.

use serde::{Deserialize, Serialize};

/// Stands as the provider of a request that its legs answer, and that is itself never sent.
pub const FANOUT_PROVIDER: &str = "nexus.provider.fanout";

payload! {
    FanoutStart {
        #[serde(rename = "FanoutID")]
        id: String,
        role: String,
        strategy: String,
        targets: Vec<FanoutTarget>,
    }
}

payload! {
    FanoutTarget {
        provider: String,
        model: String,
    }
}

payload! {
    FanoutLeg {
        #[serde(rename = "FanoutID")]
        id: String,
        provider: String,
        model: String,
        success: bool,
        error: String,
    }
}

payload! {
    FanoutResult {
        #[serde(rename = "FanoutID")]
        id: String,
        succeeded: u64,
        failed: u64,
        /// The winner's.
        model: String,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PostureSummary {
    pub name: String,
    pub version: String,
    pub source: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DelegateTask {
    pub sub_session_id: String,
    pub posture: String,
    pub posture_ver: String,
    pub task: String,
    pub parent_turn: String,
    pub depth: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DelegateResult {
    pub sub_session_id: String,
    pub posture: String,
    pub posture_ver: String,
    pub status: DelegateStatus,
    pub error: String,
    pub result: String,
    pub tokens_used: u64,
    pub tool_calls_used: u64,
    pub elapsed_ms: u64,
    pub depth: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DelegateStatus {
    Success,
    /// A budget of tokens or calls ran out.
    Partial,
    Timeout,
    CacheHit,
    #[default]
    #[serde(other)]
    Error,
}
