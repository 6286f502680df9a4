//! Plans, and progress through them.

use serde::{Deserialize, Serialize};

payload! {
    PlanRequest {
        #[serde(rename = "TurnID")]
        turn_id: String,
        input: String,
    }
}

payload! {
    PlanState {
        #[serde(rename = "TurnID")]
        turn_id: String,
        #[serde(rename = "PlanID")]
        id: String,
        steps: Vec<PlanStep>,
        summary: String,
        approved: bool,
        source: PlanSource,
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlanSource {
    #[default]
    Static,
    Dynamic,
}

payload! {
    PlanStep {
        #[serde(rename = "ID")]
        id: String,
        description: String,
        instructions: String,
        order: usize,
    }
}

payload! {
    PlanApproval {
        #[serde(rename = "PromptID")]
        prompt_id: String,
        description: String,
        /// The answer, in the response.
        #[serde(skip_serializing_if = "Option::is_none")]
        approved: Option<bool>,
    }
}

payload! {
    /// A step of a plan, or an orchestrator's subtask, is over.
    PlanProgress {
        step: String,
        status: StepStatus,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Completed,
    Failed,
    #[default]
    Skipped,
}

impl std::fmt::Display for StepStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}
