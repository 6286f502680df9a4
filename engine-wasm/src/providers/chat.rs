//! A conversation, in no vendor's format.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::rc::Rc;

use nexus_contract::events::{AskedCall, Usage};
use nexus_contract::json;
use serde_json::{Map, Value};

use crate::text::Text;
use crate::tools::Tool;

pub enum Message {
    User(Text),
    /// A reply with the results of its calls, which therefore never part.
    Assistant(Said, Vec<Outcome>),
}

#[derive(Default)]
pub struct Said {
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
pub struct Outcome {
    pub output: Text,
    pub error: Option<String>,
}

impl Outcome {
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

#[derive(Clone, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    None,
    Named(String),
}

impl ToolChoice {
    pub fn describe(&self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Required => "required".to_owned(),
            Self::None => "none".to_owned(),
            Self::Named(name) => format!("tool:{name}"),
        }
    }
}

pub struct Prompt<'a> {
    pub system: &'a str,
    pub messages: &'a VecDeque<Message>,
    pub tools: &'a [Rc<Tool>],
    pub choice: Option<&'a ToolChoice>,
}

impl Prompt<'_> {
    /// The tools to declare. A history with calls in it needs their definitions even when no
    /// further call is wanted.
    pub fn declared_tools(&self) -> &[Rc<Tool>] {
        let has_calls = |message: &Message| matches!(message, Message::Assistant(said, _) if !said.calls.is_empty());
        if self.choice == Some(&ToolChoice::None) && !self.messages.iter().any(has_calls) {
            &[]
        } else {
            self.tools
        }
    }

    /// The choice to send. Naming a tool that is not on offer degrades to requiring any.
    pub fn declared_choice(&self) -> Option<&ToolChoice> {
        match self.choice.filter(|_| !self.declared_tools().is_empty())? {
            ToolChoice::Named(name)
                if !self.tools.iter().any(|tool| tool.definition.name == *name) =>
            {
                Some(&ToolChoice::Required)
            }
            choice => Some(choice),
        }
    }
}

pub struct Completion {
    pub said: Said,
    pub finish_reason: String,
    /// The model that answered, if the server names it.
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

impl Completion {
    /// A model may choose to say nothing, but then the server says that it stopped.
    pub fn is_hollow(&self) -> bool {
        let is_empty = self.said.calls.is_empty() && is_blank(&self.said.text);
        is_empty && matches!(self.finish_reason.as_str(), "" | "tool_calls" | "tool_use")
    }
}

/// Arguments as a vendor accepts them back: broken JSON would fail every later request.
pub fn resendable(arguments: &str) -> Map<String, Value> {
    json::parse_arguments(arguments).unwrap_or_default()
}

/// Servers send arguments as JSON text, as an object, or not at all.
pub fn argument_text(arguments: Option<&Value>) -> String {
    match arguments {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// A call that a vendor sends as an object with `id`, `name`, and its arguments under `arguments_key`.
pub fn asked_call(call: &Value, arguments_key: &str) -> AskedCall {
    let [id, name] = ["id", "name"].map(|key| call[key].as_str().unwrap_or_default().to_owned());
    AskedCall {
        id,
        name,
        arguments: argument_text(call.get(arguments_key)),
    }
}

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
