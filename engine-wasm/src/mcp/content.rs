//! A server's results, as a model reads them.

use nexus_contract::events::{Image, Part};
use serde::Deserialize;
use serde_json::Value;

use crate::conversation::ToolOutcome;
use crate::text::Text;

/// As much as a command's output may be.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Of `tools/call` or of `resources/read`.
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
    mime_type: Option<String>,
}

fn unshown(kind: &str) -> Text {
    Text::ours(format!("[{kind} content, which is not shown]"))
}

impl Resource {
    fn into_text(self) -> Text {
        self.text.map_or_else(
            || unshown(self.mime_type.as_deref().unwrap_or("binary")),
            Text::given,
        )
    }
}

impl Block {
    fn into_text(self) -> Text {
        match self {
            Self::Text { text } => Text::given(text),
            Self::Image { mime_type, .. } | Self::Audio { mime_type } => unshown(&mime_type),
            Self::Resource { resource } => resource.into_text(),
            Self::ResourceLink { uri, name } => {
                let name = if name.is_empty() { &uri } else { &name };
                Text::given(format!("[resource: {uri}] {name}"))
            }
            Self::Other => unshown("other"),
        }
    }

    pub fn into_part(self) -> Part {
        match self {
            Self::Image { data, mime_type } if Image::MEDIA_TYPES.contains(&mime_type.as_str()) => {
                Part::Image(Image {
                    url: format!("data:{mime_type};base64,{data}"),
                    detail: None,
                })
            }
            other => Part::Text(other.into_text().into_parts().0),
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
        let pieces = (outcome.content.into_iter().map(Block::into_text))
            .chain(outcome.contents.into_iter().map(Resource::into_text))
            .chain(structured.map(|data| Text::given(data.to_string())));
        let mut output = Text::lines(pieces);
        let whole = output.as_str();
        if whole.len() > MAX_OUTPUT_BYTES {
            let (head, rest) = whole.split_at(whole.floor_char_boundary(MAX_OUTPUT_BYTES));
            output = Text::given(head).then_ours(&format!("\n[… {} bytes omitted …]", rest.len()));
        }
        if outcome.is_error {
            Self::reported_failure(output.as_str())
        } else {
            Self::succeeded(output)
        }
    }
}
