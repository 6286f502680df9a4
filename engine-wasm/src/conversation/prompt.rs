//! All that one request puts before a model.

use std::collections::VecDeque;

use nexus_contract::json;
use serde_json::{Map, Value};

use super::{Message, Native};

pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// The parts of the description and the parameters that the user wrote.
    pub given: Vec<String>,
    /// The parameters may use any keyword of JSON Schema, as another program's do.
    pub has_free_schema: bool,
}

impl ToolSpec {
    pub fn foreign(name: String, description: String, parameters: Map<String, Value>) -> Self {
        let given = vec![description.clone(), json::to_text(&parameters)];
        Self {
            name,
            description,
            parameters: parameters.into(),
            given,
            has_free_schema: true,
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    None,
    Named(String),
}

impl ToolChoice {
    pub fn is_forced(&self) -> bool {
        matches!(self, Self::Required | Self::Named(_))
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Required => "required".to_owned(),
            Self::None => "none".to_owned(),
            Self::Named(name) => format!("tool:{name}"),
        }
    }
}

/// Who is to answer: a role, a model in place of its first, and settings in place of its own.
#[derive(Clone, Default)]
pub struct Route {
    pub role: String,
    pub model: Option<String>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
}

impl Route {
    pub fn to(role: &str) -> Self {
        Self {
            role: role.to_owned(),
            ..Self::default()
        }
    }
}

pub struct Prompt<'a> {
    pub system: &'a str,
    pub messages: &'a VecDeque<Message>,
    pub tools: &'a [&'a ToolSpec],
    pub choice: Option<&'a ToolChoice>,
    /// Whether the caller would rather shorten a prompt that is too long than fall back to another model.
    pub can_shrink: bool,
    /// Whether a later request may begin with this one, so that it pays to cache it.
    pub may_go_on: bool,
}

impl<'a> Prompt<'a> {
    /// The replies that go back to `author` as it wrote them.
    pub fn natives_for(&self, author: &str) -> impl Iterator<Item = &'a Native> {
        self.messages
            .iter()
            .filter_map(move |message| match message {
                Message::Assistant(reply, _) => {
                    reply.native.as_ref().filter(|it| it.is_for(author))
                }
                Message::User(_) | Message::Illustrated(_) => None,
            })
    }

    /// The tools to declare. A history with calls in it needs their definitions even when no
    /// further call is wanted.
    pub fn declared_tools(&self) -> &[&ToolSpec] {
        let has_calls = |message: &Message| matches!(message, Message::Assistant(reply, _) if !reply.calls.is_empty());
        if self.choice == Some(&ToolChoice::None) && !self.messages.iter().any(has_calls) {
            &[]
        } else {
            self.tools
        }
    }
}
