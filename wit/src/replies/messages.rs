//! A reply of Anthropic's Messages.

use serde::Deserialize;
use serde_json::Value;

use super::parts::{Count, asked_call, joined, of_type};
use super::reply::{Content, Reply};
use crate::events::Usage;
use crate::json;

pub fn read(body: &str) -> serde_json::Result<Reply> {
    let reply: MessagesReply = json::from_python(body)?;
    let blocks = reply.content.unwrap_or_default();
    let content = Content {
        text: joined(of_type(&blocks, "text"), "text"),
        reasoning: joined(of_type(&blocks, "thinking"), "thinking"),
        calls: of_type(&blocks, "tool_use")
            .map(|block| asked_call(&block["id"], &block["name"], &block["input"]))
            .collect(),
        parts: blocks,
        continuation: None,
    };
    Ok(Reply {
        content: Some(content),
        finish_reason: reply.stop_reason.unwrap_or_default(),
        error: reply.error,
        model: reply.model,
        usage: reply.usage.map(Usage::from),
        ..Reply::default()
    })
}

#[derive(Deserialize)]
struct MessagesReply {
    error: Option<Value>,
    content: Option<Vec<Value>>,
    stop_reason: Option<String>,
    usage: Option<MessagesUsage>,
    model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessagesUsage {
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    cache_creation: Option<CacheWrites>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheWrites {
    ephemeral_1h_input_tokens: Count,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: Count,
}

impl From<MessagesUsage> for Usage {
    fn from(counts: MessagesUsage) -> Self {
        let cached_tokens = counts.cache_read_input_tokens.0;
        let cache_write_tokens = counts.cache_creation_input_tokens.0;
        let inputs = [counts.input_tokens.0, cached_tokens, cache_write_tokens];
        let output = counts.output_tokens_details.unwrap_or_default();
        Self {
            prompt_tokens: inputs.into_iter().fold(0, u64::saturating_add),
            completion_tokens: counts.output_tokens.0,
            reasoning_tokens: output.thinking_tokens.0,
            cached_tokens,
            cache_write_tokens,
            hour_write_tokens: counts
                .cache_creation
                .map(|it| it.ephemeral_1h_input_tokens.0),
            ..Self::default()
        }
    }
}
