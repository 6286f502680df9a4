//! The journal payloads that both sides read. Names and casing are Go Nexus's, and every field
//! is optional on the way in, because its hand-built journals leave most of them out.
//!
//! `Given` appears beside text that is partly our own wording. It lists the parts that the user
//! or a model supplied, and a replay compares those alone.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub trait Event: Serialize {
    const KIND: &'static str;
}

/// Declares a struct in the journal's conventions.
macro_rules! payload {
    ($(#[$doc:meta])* $name:ident $(= $kind:literal)? { $($(#[$attr:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$attr])* pub $field: $type,)*
        }
        $(impl Event for $name {
            const KIND: &'static str = $kind;
        })?
    };
}

/// The kinds that Go Nexus writes too.
pub const SHARED_KINDS: [&str; 25] = [
    "agent.turn.end",
    "agent.turn.start",
    "hitl.requested",
    "hitl.responded",
    "io.input",
    "io.output",
    "llm.request",
    "llm.response",
    "plan.approval.request",
    "plan.approval.response",
    "plan.created",
    "plan.request",
    "plan.result",
    "provider.fallback",
    "skill.activate",
    "skill.discover",
    "skill.loaded",
    "subagent.complete",
    "subagent.iteration",
    "subagent.spawn",
    "subagent.started",
    "tool.invoke",
    "tool.register",
    "tool.result",
    "tool.timeout",
];

/// The kinds that only this engine writes.
pub const OWN_KINDS: [&str; 4] = ["agent.halted", "llm.error", "plan.progress", "tool.refused"];

payload! {
    Input = "io.input" {
        content: String,
    }
}

payload! {
    /// An answer, with the role `assistant`, or a notice, with the role `system`.
    Output = "io.output" {
        content: String,
        role: String,
        #[serde(rename = "TurnID")]
        turn_id: String,
    }
}

payload! {
    /// A gate or `max_turns` ended the turn with no answer.
    Halted = "agent.halted" {
        by: String,
        reason: String,
    }
}

payload! {
    /// Holds only what is new since the conversation's last request, so a journal grows linearly.
    LlmRequest = "llm.request" {
        role: String,
        provider: String,
        model: String,
        max_tokens: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_choice: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tools: Option<Vec<ToolName>>,
        /// How many messages went out, old ones included.
        window: u64,
        messages: Vec<Message>,
        metadata: Origin,
    }
}

payload! {
    ToolName {
        name: String,
    }
}

payload! {
    Origin {
        #[serde(rename = "_source")]
        source: String,
        #[serde(rename = "task_kind")]
        task_kind: String,
    }
}

payload! {
    Message {
        role: String,
        content: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        given: Option<Vec<String>>,
    }
}

payload! {
    LlmResponse = "llm.response" {
        content: String,
        tool_calls: Vec<AskedCall>,
        usage: Usage,
        #[serde(rename = "CostUSD")]
        cost_usd: f64,
        model: String,
        finish_reason: String,
        metadata: Origin,
    }
}

payload! {
    AskedCall {
        #[serde(rename = "ID")]
        id: String,
        name: String,
        /// As the model wrote them, which may not be JSON.
        arguments: String,
    }
}

payload! {
    /// Prompt tokens include cached ones, and completion tokens include reasoning.
    Usage {
        prompt_tokens: u64,
        completion_tokens: u64,
        total_tokens: u64,
        reasoning_tokens: u64,
        cached_tokens: u64,
        cache_write_tokens: u64,
    }
}

impl std::ops::AddAssign<&Self> for Usage {
    /// Saturates, because a server may claim any number.
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.prompt_tokens, other.prompt_tokens),
            (&mut self.completion_tokens, other.completion_tokens),
            (&mut self.total_tokens, other.total_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
            (&mut self.cached_tokens, other.cached_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

payload! {
    /// One failed attempt at a model call.
    LlmError = "llm.error" {
        provider: String,
        model: String,
        attempt: u32,
        error: String,
        retry_in_ms: Option<u64>,
        /// Some failures are billed.
        usage: Usage,
    }
}

payload! {
    /// Journaled as `tool.refused` when the call may not run.
    ToolInvoke = "tool.invoke" {
        #[serde(rename = "ID")]
        id: String,
        name: String,
        arguments: Option<Box<RawValue>>,
        #[serde(rename = "TurnID")]
        turn_id: String,
        sequence: u64,
        /// The call's position in the whole run. Models reuse ids, so results pair by this.
        call: u64,
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct ToolRefused(pub ToolInvoke);

impl Event for ToolRefused {
    const KIND: &'static str = "tool.refused";
}

payload! {
    ToolResult = "tool.result" {
        #[serde(rename = "ID")]
        id: String,
        name: String,
        output: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        given: Option<Vec<String>>,
        error: String,
        #[serde(rename = "TurnID")]
        turn_id: String,
        call: u64,
    }
}
