//! Every plugin id that Go Nexus knows, and what becomes of it here.

use serde_json::Value;

use super::parts::Parts;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::{agent, config, dynvars, gates, io_test, mcp, memory, providers, routing, tools};

pub struct Supported {
    pub id: &'static str,
    pub requires: &'static [&'static str],
    pub install: fn(&Value, &mut Boot, &mut Parts),
    #[cfg(test)]
    pub schema: fn(&mut schemars::SchemaGenerator) -> schemars::Schema,
}

macro_rules! supported {
    ($($id:literal => $plugin:ty,)*) => {
        pub const SUPPORTED: &[Supported] = &[$(Supported {
            id: $id,
            requires: <$plugin>::REQUIRES,
            install: |block, boot, parts| boot.install::<$plugin>(block, parts.as_mut()),
            #[cfg(test)]
            schema: <$plugin as schemars::JsonSchema>::json_schema,
        }),*];
    };
}

supported! {
    "nexus.agent.delegate" => tools::Delegate,
    "nexus.agent.orchestrator" => agent::Orchestrator,
    "nexus.agent.planexec" => agent::PlanExec,
    "nexus.agent.postures" => tools::Postures,
    "nexus.agent.react" => agent::React,
    "nexus.agent.subagent" => tools::SubagentTool,
    "nexus.control.cancel" => config::Open<BuiltIn>,
    "nexus.control.hitl" => tools::AskUser,
    "nexus.gate.approval_policy" => gates::ApprovalPolicy,
    "nexus.gate.content_safety" => gates::ContentSafety,
    "nexus.gate.context_window" => gates::ContextWindow,
    "nexus.gate.endless_loop" => gates::EndlessLoop,
    "nexus.gate.json_schema" => gates::AnswerSchema,
    "nexus.gate.output_length" => gates::OutputLength,
    "nexus.gate.prompt_injection" => gates::PromptInjection,
    "nexus.gate.rate_limiter" => gates::RateLimiter,
    "nexus.gate.stop_words" => gates::StopWords,
    "nexus.gate.token_budget" => gates::TokenBudget,
    "nexus.gate.tool_filter" => gates::ToolFilter,
    "nexus.gate.tool_timeout" => gates::ToolTimeout,
    "nexus.io.test" => io_test::IoTest,
    "nexus.llm.anthropic" => providers::Anthropic,
    "nexus.llm.gemini" => providers::Gemini,
    "nexus.llm.openai" => providers::OpenAi,
    "nexus.mcp.client" => mcp::McpClient,
    "nexus.memory.capped" => memory::Capped,
    "nexus.memory.compaction" => memory::Compaction,
    "nexus.memory.longterm" => memory::Longterm,
    "nexus.memory.simple" => memory::Simple,
    "nexus.memory.summary_buffer" => memory::SummaryBuffer,
    "nexus.memory.tool_result_clear" => memory::ToolResultClear,
    "nexus.planner.dynamic" => agent::DynamicPlanner,
    "nexus.planner.static" => agent::StaticPlanner,
    "nexus.provider.fallback" => providers::Fallback,
    "nexus.provider.fanout" => routing::Fanout,
    "nexus.router.metadata" => routing::MetadataRouter,
    "nexus.skills" => tools::Skills,
    "nexus.system.dynvars" => dynvars::Dynvars,
    "nexus.tool.catalog" => config::Open<BuiltIn>,
    "nexus.tool.edit" => tools::EditTools,
    "nexus.tool.file" => tools::FileTools,
    "nexus.tool.pdf" => tools::PdfTool,
    "nexus.tool.shell" => tools::ShellTool,
}

/// The transports that inspect mode has always replaced. They go without a word.
pub const REPLACED: [&str; 4] = [
    "nexus.io.browser",
    "nexus.io.oneshot",
    "nexus.io.tui",
    "nexus.io.wails",
];

/// These cannot change a headless run's result.
pub const DROPPED: [&str; 14] = [
    "nexus.control.hitl_synthesizer",
    "nexus.discovery.progressive",
    "nexus.io.a2a",
    "nexus.io.agui",
    "nexus.io.broker",
    "nexus.io.realtime",
    "nexus.io.voice",
    "nexus.memory.tool_def_pruner",
    "nexus.memory.topic_pruner",
    "nexus.observe.otel",
    "nexus.observe.sampler",
    "nexus.observe.thinking",
    "nexus.router.classifier",
    "nexus.scene",
];

/// Running without one of these would change the result.
pub const REFUSED: [&str; 27] = [
    "nexus.agent.a2a_remote",
    "nexus.agent.agui_remote",
    "nexus.embeddings.cohere_multimodal",
    "nexus.embeddings.mock",
    "nexus.embeddings.openai",
    "nexus.index.markdown",
    "nexus.llm.batch",
    "nexus.memory.vector",
    "nexus.rag.citations",
    "nexus.rag.hybrid",
    "nexus.rag.ingest",
    "nexus.rag.reranker.cohere",
    "nexus.rag.reranker.jina",
    "nexus.rag.reranker.local",
    "nexus.search.anthropic_native",
    "nexus.search.brave",
    "nexus.search.gemini_native",
    "nexus.search.openai_native",
    "nexus.tool.code_exec",
    "nexus.tool.docs_search",
    "nexus.tool.knowledge_search",
    "nexus.tool.opener",
    "nexus.tool.screenshot",
    "nexus.tool.web",
    "nexus.vectorstore.chromem",
    "nexus.vectorstore.sqlite_fts",
    "nexus.workflows.icm",
];

settings! {
    /// Part of the engine here. The id is accepted, and adds nothing.
    struct BuiltIn {}
}

impl Plugin for config::Open<BuiltIn> {
    type Part = ();

    fn install(self, _: &mut Boot, (): &mut ()) -> Result<(), Invalid> {
        Ok(())
    }
}
