//! Anthropic's Messages: blocks by index, each built from its deltas.

use std::collections::BTreeMap;

use nexus_contract::json;
use serde::Deserialize;
use serde_json::Value;

use super::joiner::{Joiner, Object, StreamError, append, failure, overwrite};

#[derive(Deserialize)]
pub struct MessagesEvent {
    #[serde(rename = "type", default)]
    kind: String,
    error: Option<Value>,
    message: Option<Object>,
    #[serde(default)]
    index: u64,
    content_block: Option<Object>,
    delta: Option<Object>,
    usage: Option<Object>,
}

#[derive(Default)]
pub struct MessagesJoiner {
    message: Object,
    usage: Object,
    blocks: BTreeMap<u64, Block>,
}

#[derive(Default)]
struct Block {
    fields: Object,
    /// A call's arguments so far, as JSON text.
    input: String,
}

impl Joiner for MessagesJoiner {
    type Event = MessagesEvent;

    fn add(&mut self, event: MessagesEvent) -> Option<Value> {
        if let Some(error) = event.error {
            return Some(failure(error, self.take_usage().as_ref()));
        }
        let delta = event.delta.unwrap_or_default();
        match event.kind.as_str() {
            "message_start" => {
                self.message = event.message.unwrap_or_default();
                if let Some(Value::Object(usage)) = self.message.remove("usage") {
                    self.usage = usage;
                }
            }
            "content_block_start" => {
                let fields = event.content_block.unwrap_or_default();
                self.blocks.entry(event.index).or_default().fields = fields;
            }
            "content_block_delta" => self.blocks.entry(event.index).or_default().add(delta),
            "message_delta" => {
                overwrite(&mut self.message, delta);
                overwrite(&mut self.usage, event.usage.unwrap_or_default());
            }
            "message_stop" => {
                let mut message = Value::Object(std::mem::take(&mut self.message));
                let blocks = std::mem::take(&mut self.blocks);
                message["content"] = blocks.into_values().map(Block::finish).collect();
                message["usage"] = self.take_usage().into();
                return Some(message);
            }
            _ => {}
        }
        None
    }

    fn finish(&mut self, _: bool) -> Result<Value, StreamError> {
        Err(StreamError::Unended)
    }

    fn usage(&self) -> Option<(&'static str, Value)> {
        Some(("usage", self.usage.clone().into()))
    }
}

impl MessagesJoiner {
    fn take_usage(&mut self) -> Option<Value> {
        let usage = std::mem::take(&mut self.usage);
        (!usage.is_empty()).then(|| usage.into())
    }
}

impl Block {
    fn add(&mut self, delta: Object) {
        for (name, value) in delta {
            let Value::String(fragment) = value else {
                continue;
            };
            match name.as_str() {
                "partial_json" => self.input.push_str(&fragment),
                "text" | "thinking" => {
                    // Some gateways never announce the block.
                    self.fields.entry("type").or_insert(name.as_str().into());
                    append(self.fields.entry(name).or_insert(Value::Null), fragment);
                }
                "signature" => append(self.fields.entry(name).or_insert(Value::Null), fragment),
                _ => {}
            }
        }
    }

    /// Arguments that were cut off stay text, so that they are never taken for whole ones.
    fn finish(self) -> Value {
        let Self { mut fields, input } = self;
        if !input.trim().is_empty() {
            let parsed = json::from_python(&input).unwrap_or(Value::String(input));
            fields.insert("input".to_owned(), parsed);
        }
        fields.into()
    }
}
