//! A reply of Chat Completions.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::parts::{Count, asked_call, items, joined, of_type};
use super::reply::{Content, Reply};
use crate::events::Usage;
use crate::json;

pub fn read(body: &str) -> serde_json::Result<Reply> {
    let reply: ChatReply = json::from_python(body)?;
    let choice = reply.choices.into_iter().flatten().next();
    let choice = choice.unwrap_or_default();
    Ok(Reply {
        content: choice.message.map(|message| content(message.into())),
        finish_reason: choice.finish_reason.unwrap_or_default(),
        upstream_reason: choice.native_finish_reason.unwrap_or_default(),
        error: reply.error.or(choice.error),
        model: reply.model,
        usage: reply.usage.map(Usage::from),
        ..Reply::default()
    })
}

fn content(message: Value) -> Content {
    let parts = items(&message["content"]);
    let first_text = |keys: &[&str]| {
        let mut texts = keys.iter().filter_map(|key| message[key].as_str());
        texts.find(|text| !text.is_empty()).map(String::from)
    };
    let calls = items(&message["tool_calls"]).iter().map(|call| {
        let (tool, arguments) = match call.get("custom").filter(|it| it.is_object()) {
            Some(tool) => (tool, "input"),
            None => (&call["function"], "arguments"),
        };
        asked_call(&call["id"], &tool["name"], &tool[arguments])
    });
    let thoughts = of_type(parts, "thinking").flat_map(|part| items(&part["thinking"]));
    Content {
        text: first_text(&["content", "refusal"]).unwrap_or_else(|| joined(parts, "text")),
        reasoning: first_text(&["reasoning_content", "reasoning"])
            .unwrap_or_else(|| joined(thoughts, "text")),
        calls: calls.collect(),
        parts: vec![message],
        continuation: None,
    }
}

#[derive(Deserialize)]
struct ChatReply {
    error: Option<Value>,
    choices: Option<Vec<ChatChoice>>,
    usage: Option<ChatUsage>,
    model: Option<String>,
}

#[derive(Default, Deserialize)]
struct ChatChoice {
    /// Loose, because all of it goes back.
    message: Option<Map<String, Value>>,
    finish_reason: Option<String>,
    native_finish_reason: Option<String>,
    error: Option<Value>,
}

/// Responses has the same counts under other names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ChatUsage {
    pub prompt_tokens: Count,
    pub completion_tokens: Count,
    pub total_tokens: Count,
    pub prompt_tokens_details: Option<UsageDetails>,
    pub completion_tokens_details: Option<UsageDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UsageDetails {
    cached_tokens: Count,
    cache_write_tokens: Count,
    reasoning_tokens: Count,
}

impl From<ChatUsage> for Usage {
    fn from(counts: ChatUsage) -> Self {
        let prompt = counts.prompt_tokens_details.unwrap_or_default();
        let completion = counts.completion_tokens_details.unwrap_or_default();
        // Some imitators count reasoning in the total alone.
        let beyond_prompt = counts.total_tokens.0.saturating_sub(counts.prompt_tokens.0);
        Self {
            prompt_tokens: counts.prompt_tokens.0,
            completion_tokens: counts.completion_tokens.0.max(beyond_prompt),
            cached_tokens: prompt.cached_tokens.0,
            cache_write_tokens: prompt.cache_write_tokens.0,
            reasoning_tokens: completion.reasoning_tokens.0,
            ..Self::default()
        }
    }
}
