//! What a server says that it has, in MCP's own spelling.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::conversation::excerpt;
use crate::text::Text;

const MAX_INSTRUCTION_BYTES: usize = 16 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listing {
    /// How its tools are to be used.
    pub instructions: String,
    pub tools: Vec<Item>,
    /// Its resources, or `None` if the server has no such capability.
    pub resources: Option<Vec<Item>>,
    pub resource_templates: Vec<Item>,
    pub prompts: Vec<Item>,
}

/// A tool, a resource, a template or a prompt. What its kind lacks is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    pub name: String,
    pub title: String,
    pub description: String,
    #[serde(alias = "uriTemplate")]
    pub uri: String,
    pub mime_type: String,
    pub input_schema: Map<String, Value>,
    pub arguments: Vec<PromptArgument>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PromptArgument {
    pub name: String,
    pub required: bool,
}

impl Listing {
    /// The server's instructions as a part of a system prompt, if it has any.
    pub fn instructions_of(&self, server: &str) -> Option<Text> {
        let given = excerpt::of(self.instructions.trim(), MAX_INSTRUCTION_BYTES);
        let text = Text::ours("This MCP server says the following about its tools.\n");
        let text = text.then(&Text::cdata(&given));
        (!given.is_empty()).then(|| Text::element("mcp_server", &[("name", server)], &text))
    }
}

impl Item {
    pub fn about(&self) -> &str {
        first_filled([&self.description, &self.title, &self.name, &self.uri])
    }

    pub fn label(&self) -> &str {
        first_filled([&self.title, &self.name, &self.uri])
    }
}

fn first_filled<const N: usize>(texts: [&String; N]) -> &str {
    texts
        .into_iter()
        .find(|text| !text.trim().is_empty())
        .map_or("", String::as_str)
}
