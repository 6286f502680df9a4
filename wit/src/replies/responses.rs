//! A reply of OpenAI's Responses.

use serde::Deserialize;
use serde_json::Value;

use super::chat::{ChatUsage, UsageDetails};
use super::parts::{Count, asked_call, items, joined, of_type};
use super::reply::{Content, Reply};
use crate::events::{AskedCall, Usage};
use crate::json;

pub fn read(body: &str) -> serde_json::Result<Reply> {
    let reply: ResponsesReply = json::from_python(body)?;
    let shortfall = reply.incomplete_details.and_then(|details| details.reason);
    Ok(Reply {
        id: reply.id.as_str().map(String::from),
        content: reply.output.map(content),
        finish_reason: shortfall.or(reply.status).unwrap_or_default(),
        error: reply.error,
        model: reply.model,
        usage: reply.usage.map(Usage::from),
        ..Reply::default()
    })
}

/// The call that an item asks its client to run. The API's own tools are named by their types.
fn call_in(item: &Value) -> Option<AskedCall> {
    let (kind, id) = (
        item["type"].as_str()?.strip_suffix("_call")?,
        &item["call_id"],
    );
    let arguments = ["arguments", "input", "action", "actions", "operation"];
    let arguments = arguments
        .iter()
        .find_map(|key| item.get(key))
        .unwrap_or_default();
    match kind {
        "function" | "custom_tool" => Some(asked_call(id, &item["name"], arguments)),
        _ => id
            .is_string()
            .then(|| asked_call(id, &kind.into(), arguments)),
    }
}

fn content(output: Vec<Value>) -> Content {
    let text_of = |is_commentary: bool| {
        let messages = of_type(&output, "message")
            .filter(|message| (message["phase"] == "commentary") == is_commentary);
        let parts = messages.flat_map(|message| items(&message["content"]));
        let texts = parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()));
        texts.collect::<String>()
    };
    let calls: Vec<_> = output.iter().filter_map(call_in).collect();
    let thoughts = of_type(&output, "reasoning").flat_map(|item| {
        items(&item["summary"])
            .iter()
            .chain(items(&item["content"]))
    });
    let (mut text, mut reasoning) = (text_of(false), joined(thoughts, "text"));
    // Beside calls, commentary is what the model says as it works. It is never the answer.
    if calls.is_empty() {
        reasoning += &text_of(true);
    } else {
        text.insert_str(0, &text_of(true));
    }
    Content {
        text,
        reasoning,
        calls,
        parts: output,
        continuation: None,
    }
}

#[derive(Deserialize)]
struct ResponsesReply {
    #[serde(default)]
    id: Value,
    error: Option<Value>,
    status: Option<String>,
    incomplete_details: Option<Shortfall>,
    output: Option<Vec<Value>>,
    usage: Option<ResponsesUsage>,
    model: Option<String>,
}

#[derive(Deserialize)]
struct Shortfall {
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponsesUsage {
    input_tokens: Count,
    output_tokens: Count,
    total_tokens: Count,
    input_tokens_details: Option<UsageDetails>,
    output_tokens_details: Option<UsageDetails>,
}

impl From<ResponsesUsage> for Usage {
    fn from(counts: ResponsesUsage) -> Self {
        Self::from(ChatUsage {
            prompt_tokens: counts.input_tokens,
            completion_tokens: counts.output_tokens,
            total_tokens: counts.total_tokens,
            prompt_tokens_details: counts.input_tokens_details,
            completion_tokens_details: counts.output_tokens_details,
        })
    }
}
