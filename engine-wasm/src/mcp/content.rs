//! A server's results, as a model reads them.

use nexus_contract::events::Part;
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
    Text {
        text: String,
    },
    Image {
        data: String,
        mime_type: String,
    },
    Audio {
        mime_type: String,
    },
    Resource {
        resource: Resource,
    },
    ResourceLink {
        uri: String,
        name: String,
    },
    #[serde(other)]
    Other,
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
            Self::Other => unshown("other"),
        }
    }
}

impl From<Outcome> for ToolOutcome {
    fn from(outcome: Outcome) -> Self {
        // A server that writes text puts the same data there.
        let has_text = outcome
            .content
            .iter()
            .any(|block| matches!(block, Block::Text { .. }));
        let structured = outcome.structured_content.filter(|_| !has_text);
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
