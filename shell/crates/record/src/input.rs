//! What the engine is given for one run: a config, and what to say to its agent.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use nexus_contract::events::PastMessage;
use nexus_contract::json;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

#[derive(Clone, Default)]
pub struct RunInput {
    pub config: String,
    /// Where the config's text is from, unless it was inline.
    pub config_path: Option<String>,
    /// One turn each.
    pub inputs: Vec<String>,
    pub max_turns: u64,
    pub metadata: Option<Box<RawValue>>,
    /// Whether inspect mode's overlay applies.
    pub overlay: bool,
    pub default_role: Option<String>,
    pub script: Option<GoScript>,
    pub judge: Option<JudgeModel>,
    /// What a request of schema 2 adds.
    pub extras: Option<Arc<Schema2Input>>,
    pub mcp_servers: Vec<TaskServer>,
    /// The agent program that runs in the engine's place. `config` is then its description.
    pub program: Option<ProgramName>,
    /// Names the run in warnings, when a process runs many.
    pub label: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramName {
    pub name: String,
    /// That of an installed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// What schema 2 adds to a request. Its JSON is part of the digest, so a field that is not set must
/// not appear there.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schema2Input {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<PastMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// This, `image` and `tests` name host paths, so only a request's count, and never a stored one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<PathBuf, String>,
    /// A compact list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<HarnessTool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_session: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HarnessTool {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: serde_json::Map<String, serde_json::Value>,
}

/// An MCP server as a Harbor task names it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskServer {
    pub name: String,
    pub transport: TaskTransport,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub command: String,
    pub args: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskTransport {
    #[default]
    Sse,
    #[serde(alias = "http")]
    StreamableHttp,
    Stdio,
}

/// The payloads of a Go Nexus journal, which stand in for the models and the tools.
#[derive(Clone)]
pub struct GoScript {
    pub responses: Vec<String>,
    pub results: Vec<String>,
}

/// Runs in place of the config's agent. The config only lends its roles and providers.
#[derive(Clone)]
pub struct JudgeModel {
    /// A role of the config, or a model's id.
    pub model: String,
    pub system_prompt: String,
    pub reply_schema: String,
}

impl RunInput {
    /// A digest of the request and the config. Stored recordings are found by this, so it can never change.
    pub fn digest(&self) -> String {
        self.digest_with(&self.config)
    }

    /// The digest that it would have with this config.
    pub fn digest_with(&self, config: &str) -> String {
        // A replay need not name the program, so its description is compared apart. No config is a nul.
        let config = self.program.as_ref().map_or(config, |_| "\0");
        let max_turns = self.max_turns.to_string();
        let metadata = self.metadata.as_deref().map_or("", RawValue::get);
        let mut hash = Sha256::new();
        for part in [config, &max_turns, metadata]
            .into_iter()
            .chain(self.inputs.iter().map(String::as_str))
        {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        // No length is this great, so no input can pass for these.
        if let Some(extras) = &self.extras {
            hash.update(u64::MAX.to_le_bytes());
            hash.update(json::to_text(extras));
        }
        hex::encode(&hash.finalize()[..16])
    }
}
