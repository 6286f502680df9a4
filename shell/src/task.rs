//! What to run: a request with its config loaded, or a case.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

#[derive(Clone, Default)]
pub struct Task {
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
    /// Names the task in warnings, when a process runs many.
    pub label: Option<String>,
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

impl Task {
    /// Stored recordings are found by this, so it can never change.
    pub fn digest(&self) -> String {
        self.digest_with(&self.config)
    }

    /// The digest that the task would have with this config.
    pub fn digest_with(&self, config: &str) -> String {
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
        hex::encode(&hash.finalize()[..16])
    }
}
