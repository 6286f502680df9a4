//! What to run: a request with its config loaded, or a case.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::wasm::{Script, Setup, wit};
use crate::wire::SCHEMA;

#[derive(Clone, Default)]
pub struct Task {
    pub config: String,
    /// One turn each.
    pub inputs: Vec<String>,
    pub max_turns: u64,
    pub metadata: Option<Box<RawValue>>,
    /// Whether inspect mode's overlay applies.
    pub overlay: bool,
    pub default_role: Option<String>,
    /// Names the task in warnings, when a process runs many.
    pub label: Option<String>,
}

impl Task {
    /// Stored recordings are found by this, so it can never change.
    pub fn digest(&self) -> String {
        let max_turns = self.max_turns.to_string();
        let metadata = self.metadata.as_deref().map_or("", RawValue::get);
        let mut hash = Sha256::new();
        for part in [&self.config, &max_turns, metadata]
            .into_iter()
            .chain(self.inputs.iter().map(String::as_str))
        {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        hex::encode(&hash.finalize()[..16])
    }

    pub fn for_engine(
        &self,
        session_id: &str,
        script: Option<Script>,
    ) -> (wit::protocol::Request, Setup) {
        let mut inputs = self.inputs.iter().cloned();
        let request = wit::protocol::Request {
            schema: SCHEMA,
            config_path: None,
            config_inline: Some(self.config.clone()),
            user_input: inputs.next().unwrap_or_default(),
            max_turns: self.max_turns,
            // It may hold the expected answer, and the engine has no use for it.
            metadata: None,
        };
        let default_role = self.default_role.clone();
        (
            request,
            Setup {
                id: session_id.to_owned(),
                follow_ups: inputs.collect(),
                overlay: self.overlay,
                default_role,
                script,
            },
        )
    }
}
