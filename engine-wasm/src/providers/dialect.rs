//! What a vendor's wire format must provide, and what the formats share.

use nexus_contract::events::{AskedCall, Usage};
use nexus_contract::{arguments, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::fault::Fault;
use super::roles::Target;
use crate::conversation::{Prompt, Reply};

pub trait Dialect {
    fn encode(&self, target: &Target, prompt: &Prompt) -> String;

    fn decode(&self, body: &str) -> Result<Completion, Fault>;

    /// Learns from a refusal how to spell later requests. Says whether it was about the spelling.
    fn adapt(&self, _target: &Target, _fault: &Fault) -> bool {
        false
    }

    /// The thinking settings, for the journal.
    fn reasoning(&self) -> Option<String>;

    fn caches_for_an_hour(&self) -> bool {
        false
    }
}

pub struct Completion {
    pub reply: Reply,
    pub finish_reason: String,
    /// The model that answered, if the server names it.
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

impl Completion {
    /// A model may choose to say nothing, but then the server says that it stopped.
    pub fn is_empty_for_no_reason(&self) -> bool {
        let is_empty = self.reply.calls.is_empty() && is_blank(&self.reply.text);
        is_empty && matches!(self.finish_reason.as_str(), "" | "tool_calls" | "tool_use")
    }
}

/// Reads a reply's token counts, which a gateway in Python may write as `8.0`.
pub fn counts<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let mut counts = Value::deserialize(from)?;
    json::drop_needless_points(&mut counts);
    serde_json::from_value(counts).map_err(serde::de::Error::custom)
}

/// Arguments as a vendor accepts them back: broken JSON would fail every later request.
pub fn resendable(text: &str) -> Map<String, Value> {
    arguments::parse(text).unwrap_or_default()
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
