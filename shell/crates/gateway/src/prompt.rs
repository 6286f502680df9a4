//! What a request says to the model, whichever API it came in.

use std::borrow::Cow;

use nexus_contract::events::Author;
use serde_json::Value;

#[derive(Default)]
pub struct Prompt<'a> {
    pub items: Vec<Item<'a>>,
    pub tools: Vec<Tool<'a>>,
    /// The ids of what the provider has stored, and is to put in.
    pub references: Vec<&'a str>,
}

pub enum Item<'a> {
    Said(Author, Cow<'a, str>),
    Call {
        /// Empty in Gemini's API, whose clients make up their own.
        id: &'a str,
        name: &'a str,
    },
    Result {
        id: &'a str,
        /// Only Gemini's API gives this.
        name: &'a str,
        text: Cow<'a, str>,
        is_error: bool,
    },
}

pub struct Tool<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub parameters: &'a Value,
}

/// Stands in the journal for an image, a document or a sound.
pub const MEDIA: &str = "[an attachment]";

/// The text of a value, which is empty if it is no string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of a message's parts.
pub fn joined<'a>(parts: &[&'a str]) -> Cow<'a, str> {
    match parts {
        [only] => Cow::Borrowed(only),
        _ => parts.join("\n").into(),
    }
}

impl<'a> Prompt<'a> {
    pub fn say(&mut self, role: &str, text: Cow<'a, str>) {
        let author = match role {
            "system" | "developer" => Author::System,
            "assistant" | "model" => Author::Assistant,
            _ => Author::User,
        };
        if !text.is_empty() {
            self.items.push(Item::Said(author, text));
        }
    }

    pub fn call(&mut self, id: &'a str, name: &'a str) {
        self.items.push(Item::Call { id, name });
    }

    pub fn result(&mut self, id: &'a str, text: Cow<'a, str>) {
        self.items.push(Item::Result {
            id,
            name: "",
            text,
            is_error: false,
        });
    }

    /// `schema` is the key under which the definition has its parameters. One of the API's own
    /// tools is named by its type.
    pub fn offer(&mut self, tool: &'a Value, schema: &str) {
        self.tools.push(Tool {
            name: text(tool.get("name").unwrap_or(&tool["type"])),
            description: text(&tool["description"]),
            parameters: &tool[schema],
        });
    }
}
