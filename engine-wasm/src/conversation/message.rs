//! What the two sides say.

use std::borrow::Cow;

use nexus_contract::events::AskedCall;
use serde_json::{Map, Value};

use crate::text::Text;

pub enum Message {
    User(Text),
    /// A reply with the results of its calls, which therefore never part.
    Assistant(Reply, Vec<ToolOutcome>),
}

impl Message {
    pub fn answer(text: String) -> Self {
        Self::Assistant(
            Reply {
                text,
                ..Reply::default()
            },
            Vec::new(),
        )
    }
}

#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<AskedCall>,
    /// The token limit ended the reply.
    pub cut_off: bool,
    pub native: Native,
}

/// What a vendor wants back untouched, such as signed thinking. Only that vendor gets it.
#[derive(Default)]
pub enum Native {
    #[default]
    Nothing,
    AnthropicBlocks(Vec<Value>),
    GeminiParts(Vec<Value>),
    /// The unknown fields of the message, and of each call.
    OpenAiExtras(Map<String, Value>, Vec<Map<String, Value>>),
}

#[derive(Default)]
pub struct ToolOutcome {
    pub output: Text,
    pub error: Option<String>,
}

impl ToolOutcome {
    pub fn succeeded(output: Text) -> Self {
        Self {
            output,
            error: None,
        }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self {
            output: Text::default(),
            error: Some(error.into()),
        }
    }

    pub fn as_seen_by_model(&self) -> Cow<'_, str> {
        match (self.output.as_str(), &self.error) {
            (output, None) => output.into(),
            ("", Some(error)) => format!("Error: {error}").into(),
            (output, Some(error)) => format!("{output}\nError: {error}").into(),
        }
    }
}
