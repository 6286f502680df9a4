//! A server's results, as a model reads them.

use nexus_contract::events::Part;
use nexus_contract::json;
use serde::Deserialize;
use serde_json::Value;

use crate::conversation::{ToolOutcome, media};

/// The result of `tools/call` or of `resources/read`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcome {
    content: Vec<Block>,
    contents: Vec<Resource>,
    structured_content: Option<Value>,
    is_error: bool,
}

#[derive(Deserialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Block {
    Text { text: String },
    Image { data: String, mime_type: String },
    Audio { mime_type: String },
    Resource { resource: Resource },
    ResourceLink { uri: String, name: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    text: Option<String>,
    blob: Option<String>,
    mime_type: Option<String>,
}

fn unshown(kind: &str) -> Part {
    Part::Text(format!("[{kind} content, which is not shown]"))
}

fn binary(kind: &str, data: &str) -> Part {
    media::labelled_image(kind, data).map_or_else(|| unshown(kind), Part::Image)
}

impl Resource {
    fn into_part(self) -> Part {
        let kind = self.mime_type.as_deref().unwrap_or("binary");
        match (self.text, self.blob) {
            (Some(text), _) => Part::Text(text),
            (None, Some(base64)) => binary(kind, &base64),
            (None, None) => unshown(kind),
        }
    }
}

impl Block {
    /// Whether it is the value, as text, as JSON or as a block.
    fn holds(&self, value: &Value) -> bool {
        match self {
            Self::Text { text } => {
                value == text.as_str()
                    || value["type"] == "text" && value["text"] == text.as_str()
                    || serde_json::from_str::<Value>(json::unfenced(text))
                        .is_ok_and(|it| it == *value)
            }
            Self::Image { data, .. } => value["data"] == data.as_str(),
            _ => value["type"] == "audio" || value["type"] == "resource",
        }
    }

    pub fn into_part(self) -> Part {
        match self {
            Self::Text { text } => Part::Text(text),
            Self::Image { data, mime_type } => binary(&mime_type, &data),
            Self::Audio { mime_type } => unshown(&mime_type),
            Self::Resource { resource } => resource.into_part(),
            Self::ResourceLink { uri, name } => {
                let name = if name.is_empty() { &uri } else { &name };
                Part::Text(format!("[resource: {uri}] {name}"))
            }
        }
    }
}

/// Whether the blocks hold all of the data. The SDKs put a value that is no object under one key, and
/// give each item of a list a block of its own.
fn repeats(blocks: &[Block], data: &Value) -> bool {
    let holds = |value: &Value| blocks.iter().any(|block| block.holds(value));
    let holds_each = |value: &Value| match value {
        Value::Array(items) if items.len() == blocks.len() => items
            .iter()
            .zip(blocks)
            .all(|(item, block)| block.holds(item)),
        _ => false,
    };
    match data
        .as_object()
        .map(|it| Vec::from_iter(it.values()))
        .as_deref()
    {
        _ if blocks.is_empty() => false,
        Some([]) => true,
        Some([only]) => holds(data) || holds(only) || holds_each(only),
        _ => holds(data) || holds_each(data),
    }
}

impl From<Outcome> for ToolOutcome {
    fn from(outcome: Outcome) -> Self {
        let structured = outcome
            .structured_content
            .filter(|data| !repeats(&outcome.content, data));
        let parts = (outcome.content.into_iter().map(Block::into_part))
            .chain(outcome.contents.into_iter().map(Resource::into_part))
            .chain(structured.map(|data| Part::Text(data.to_string())));
        if outcome.is_error {
            Self::reported_failure(&Part::text_of(&Vec::from_iter(parts)))
        } else {
            Self::of_parts(parts)
        }
    }
}
