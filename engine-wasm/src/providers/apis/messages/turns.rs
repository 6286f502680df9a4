//! The conversation as alternating turns.
//!
//! Newer models refuse a thinking block once anything before it has changed, as when the memory
//! drops a step or a skill joins the system prompt. So each reply keeps a digest of its request,
//! and goes back with its thinking only while the same digest comes out again.

use std::hash::{DefaultHasher, Hash, Hasher};

use nexus_contract::events::{Media, split_data_url};
use serde_json::{Value, json};

use crate::providers::apis::Request;
use crate::providers::apis::history::{Call, Entry, Said, Step};
use crate::providers::completion::is_blank;

pub struct Turns {
    turns: Vec<(&'static str, Vec<Value>)>,
    /// The hash of the turns, only for a model that checks.
    hasher: Option<DefaultHasher>,
    /// Whether the first reply to the user's latest message has no thinking. `None` before it.
    opened_without_thinking: Option<bool>,
}

impl Turns {
    pub fn of(request: &Request, system: &[Value], tools: &[Value]) -> Self {
        let mut turns = Self {
            turns: Vec::new(),
            hasher: request.profile.checks_signatures.then(DefaultHasher::new),
            opened_without_thinking: None,
        };
        turns.hash(system);
        turns.hash(tools);
        for entry in request.history() {
            match entry {
                Entry::User(said) => {
                    turns.opened_without_thinking = None;
                    turns.add("user", said.iter().filter_map(user_block).collect());
                }
                Entry::Model(step) => turns.add_step(step),
            }
        }
        if let Some(paused) = request.paused {
            // The reply's digest is that of what came before its first leg.
            let hasher = turns.hasher.take();
            turns.add("assistant", paused.parts.clone());
            turns.hasher = hasher;
        }
        turns
    }

    pub fn digest(&self) -> Option<u64> {
        self.hasher.as_ref().map(Hasher::finish)
    }

    pub fn opened_without_thinking(&self) -> bool {
        self.opened_without_thinking == Some(true)
    }

    /// The last block of each of the user's turns, with the count of all blocks up to it.
    pub fn ends_of_user_turns(&mut self) -> Vec<(usize, &mut Value)> {
        let mut count = 0;
        let ends = self.turns.iter_mut().filter_map(|(role, blocks)| {
            count += blocks.len();
            (*role == "user").then_some((count, blocks.last_mut()?))
        });
        ends.collect()
    }

    pub fn into_messages(self) -> Value {
        let message = |(role, blocks): (&str, Vec<Value>)| {
            Value::from_iter([("role", Value::from(role)), ("content", blocks.into())])
        };
        self.turns.into_iter().map(message).collect()
    }

    fn hash(&mut self, blocks: &[Value]) {
        if let Some(hasher) = &mut self.hasher {
            blocks.hash(hasher);
        }
    }

    fn add(&mut self, role: &'static str, mut blocks: Vec<Value>) {
        blocks.retain(|block| {
            block["type"] != "text" || block["text"].as_str().is_some_and(|text| !is_blank(text))
        });
        self.hash(&blocks);
        match self.turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => self.turns.push((role, blocks)),
        }
    }

    fn add_step(&mut self, step: Step) {
        let mut blocks = match step.own {
            Some(own) if own.prefix == self.digest() => own.parts.clone(),
            _ => {
                let calls = step.calls.iter().map(|_| json!({ "type": "tool_use" }));
                text_block(step.text).into_iter().chain(calls).collect()
            }
        };
        let calls = blocks.iter_mut().filter(|it| it["type"] == "tool_use");
        for (block, call) in calls.zip(&step.calls) {
            block["id"] = call.id.as_ref().into();
            block["name"] = call.name.as_str().into();
            block["input"] = call.arguments().into();
        }
        let is_thinking =
            |it: &Value| it["type"] == "thinking" || it["type"] == "redacted_thinking";
        self.opened_without_thinking
            .get_or_insert(!blocks.iter().any(is_thinking));
        self.add("assistant", blocks);
        self.add("user", step.calls.iter().map(result_block).collect());
    }
}

pub fn text_block(text: &str) -> Option<Value> {
    (!is_blank(text)).then(|| json!({ "type": "text", "text": text }))
}

fn user_block(part: &Said) -> Option<Value> {
    match part {
        Said::Text(text) => text_block(text),
        Said::Image(image) => Some(media_block("image", &image.url)),
    }
}

fn media_block(block_type: &str, url: &str) -> Value {
    let source = match split_data_url(url) {
        Some((kind, data)) => json!({ "type": "base64", "media_type": kind, "data": data }),
        None => json!({ "type": "url", "url": url }),
    };
    Value::from_iter([("type", block_type.into()), ("source", source)])
}

fn result_block(call: &Call) -> Value {
    let mut block = json!({ "type": "tool_result", "tool_use_id": call.id });
    let text = call.result_text();
    if !call.media.is_empty() {
        let media = call.media.iter().map(|media| match media {
            Media::Image(image) => media_block("image", &image.url),
            Media::Pdf(pdf) => media_block("document", &pdf.url),
        });
        block["content"] = text_block(&text).into_iter().chain(media).collect();
    } else if !is_blank(&text) {
        block["content"] = text.into();
    }
    if call.outcome.error.is_some() {
        block["is_error"] = true.into();
    }
    block
}
