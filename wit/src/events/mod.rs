//! The journal's events. Names and casing are Go Nexus's, and every field is optional on the way
//! in, because its hand-built journals leave most of them out.
//!
//! `Given` appears beside text that is partly our own wording. It lists the parts that the user
//! or a model supplied, and a replay compares those alone.

/// Declares a struct in the journal's conventions.
macro_rules! payload {
    ($(#[$doc:meta])* $name:ident { $($(#[$attr:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$attr])* pub $field: $type,)*
        }
    };
}

mod fields;
mod history;
mod human;
mod memory;
mod model;
mod plan;
mod routing;
mod subagent;
mod tool;
mod turn;

pub use history::*;
pub use human::*;
pub use memory::*;
pub use model::*;
pub use plan::*;
pub use routing::*;
pub use subagent::*;
pub use tool::*;
pub use turn::*;

macro_rules! events {
    ($($variant:ident($payload:ty) = $name:literal,)*) => {
        /// Serialises as its payload alone.
        #[derive(Clone, Debug, serde::Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $($variant($payload),)*
        }

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Kind {
            $($variant,)*
        }

        impl Event {
            pub fn parse(kind: Kind, payload: &str) -> serde_json::Result<Self> {
                match kind {
                    $(Kind::$variant => serde_json::from_str(payload).map(Self::$variant),)*
                }
            }

            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$variant(_) => Kind::$variant,)*
                }
            }
        }

        impl Kind {
            pub const NAMES: &[&str] = &[$($name,)*];

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The names of its payload's fields, as a journal has them.
            pub fn fields(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => fields::of::<$payload>(),)*
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

events! {
    Halted(Halted) = "agent.halted",
    TurnEnd(Turn) = "agent.turn.end",
    TurnStart(Turn) = "agent.turn.start",
    DelegateComplete(DelegateResult) = "delegate.complete",
    DelegateStart(DelegateTask) = "delegate.start",
    HitlRequested(HitlRequest) = "hitl.requested",
    HitlResponded(HitlResponse) = "hitl.responded",
    History(Transcript) = "io.history",
    Input(Input) = "io.input",
    Output(Output) = "io.output",
    LlmError(LlmError) = "llm.error",
    LlmRequest(LlmRequest) = "llm.request",
    LlmResponse(LlmResponse) = "llm.response",
    Compacted(Compacted) = "memory.compacted",
    CompactionTriggered(CompactionTrigger) = "memory.compaction.triggered",
    NoteDeleted(NoteKey) = "memory.longterm.deleted",
    NotesListed(NoteKeys) = "memory.longterm.list.result",
    NotesLoaded(NoteKeys) = "memory.longterm.loaded",
    NoteRead(NoteKey) = "memory.longterm.result",
    NoteStored(NoteKey) = "memory.longterm.stored",
    SummaryReplaced(SummaryReplaced) = "memory.summary_replaced",
    ResultCleared(ResultCleared) = "memory.tool_result_cleared",
    PlanApprovalRequest(PlanApproval) = "plan.approval.request",
    PlanApprovalResponse(PlanApproval) = "plan.approval.response",
    PlanCreated(PlanState) = "plan.created",
    PlanProgress(PlanProgress) = "plan.progress",
    PlanRequest(PlanRequest) = "plan.request",
    PlanResult(PlanState) = "plan.result",
    PostureRegistered(PostureSummary) = "posture.registered",
    ProviderFallback(ProviderFallback) = "provider.fallback",
    FanoutComplete(FanoutResult) = "provider.fanout.complete",
    FanoutResponse(FanoutLeg) = "provider.fanout.response",
    FanoutStart(FanoutStart) = "provider.fanout.start",
    SkillActivate(SkillSummary) = "skill.activate",
    SkillDiscover(SkillList) = "skill.discover",
    SkillLoaded(SkillSummary) = "skill.loaded",
    SubagentComplete(SubagentResult) = "subagent.complete",
    SubagentIteration(SubagentIteration) = "subagent.iteration",
    SubagentSpawn(SubagentTask) = "subagent.spawn",
    SubagentStarted(SubagentTask) = "subagent.started",
    ToolInvoke(ToolInvoke) = "tool.invoke",
    ToolRefused(ToolInvoke) = "tool.refused",
    ToolRegister(ToolDefinition) = "tool.register",
    ToolResult(ToolResult) = "tool.result",
    ToolTimeout(ToolTimedOut) = "tool.timeout",
}

impl Kind {
    pub fn is_unknown_to_go_nexus(self) -> bool {
        matches!(
            self,
            Self::Halted | Self::History | Self::LlmError | Self::PlanProgress | Self::ToolRefused
        )
    }

    /// Whether Go Nexus marks this kind in its journal.
    pub fn is_side_effect(self) -> bool {
        matches!(
            self,
            Self::LlmRequest
                | Self::LlmResponse
                | Self::ToolInvoke
                | Self::ToolResult
                | Self::HitlRequested
                | Self::HitlResponded
        )
    }
}

impl Event {
    /// The event as JSON. It is not generic, so that it is compiled here, for speed.
    pub fn to_json(&self) -> String {
        crate::json::to_text(self)
    }

    /// What the provider billed for it.
    pub fn usage(&self) -> Option<&Usage> {
        match self {
            Self::LlmResponse(LlmResponse { usage, .. })
            | Self::LlmError(LlmError { usage, .. }) => Some(usage),
            _ => None,
        }
    }
}

/// Where in a run an event happened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    /// 0 is the main agent's own conversation.
    pub conversation: u32,
    /// How many subagents stand between that conversation and the main agent.
    pub depth: u32,
}
