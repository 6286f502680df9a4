//! Tools, skills and calls.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Image;

payload! {
    ToolDefinition {
        name: String,
        description: String,
        /// A JSON Schema. It stays text, since every run has some and few look into them.
        parameters: Option<Box<RawValue>>,
    }
}

impl ToolDefinition {
    pub fn schema(&self) -> Value {
        let parsed = self
            .parameters
            .as_ref()
            .map(|raw| serde_json::from_str(raw.get()));
        parsed.and_then(Result::ok).unwrap_or_default()
    }
}

payload! {
    ToolInvoke {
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

payload! {
    ToolResult {
        #[serde(rename = "ID")]
        id: String,
        name: String,
        output: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        given: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        media: Vec<Media>,
        error: String,
        #[serde(rename = "TurnID")]
        turn_id: String,
        call: u64,
    }
}

/// What a result shows beside its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Media {
    Image(Image),
    Pdf(Pdf),
}

payload! {
    Pdf {
        name: String,
        /// Its URL: `data:` with base64.
        #[serde(rename = "URL")]
        url: String,
    }
}

impl Media {
    pub fn url(&self) -> &str {
        match self {
            Self::Image(Image { url, .. }) | Self::Pdf(Pdf { url, .. }) => url,
        }
    }
}

payload! {
    ToolTimedOut {
        tool_name: String,
        #[serde(rename = "CallID")]
        call_id: String,
        /// The limit in nanoseconds.
        timeout: u64,
        #[serde(rename = "TurnID")]
        turn_id: String,
    }
}

payload! {
    SkillSummary {
        name: String,
        description: String,
        scope: String,
    }
}

payload! {
    SkillList {
        skills: Vec<SkillSummary>,
    }
}

/// Pairs each result with what was noted when its call began.
pub struct OpenCalls<T>(Vec<(u64, String, T)>);

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> OpenCalls<T> {
    pub fn open(&mut self, invoke: &ToolInvoke, note: T) {
        self.0.push((invoke.call, invoke.id.clone(), note));
    }

    /// Finds the call that a result answers. Go Nexus does not number its calls, so the id counts too,
    /// and the latest call wins.
    pub fn close(&mut self, result: &ToolResult) -> Option<T> {
        let position = self
            .0
            .iter()
            .rposition(|(call, id, _)| *call == result.call && *id == result.id)?;
        let (_, _, note) = self.0.remove(position);
        Some(note)
    }
}
