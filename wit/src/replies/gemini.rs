//! A reply of Gemini's `generateContent`.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::parts::{Count, asked_call, joined};
use super::reply::{Content, Reply};
use crate::events::Usage;
use crate::json;

pub fn read(body: &str) -> serde_json::Result<Reply> {
    let reply: GeminiReply = json::from_python(body)?;
    let mut candidate = reply.candidates.into_iter().flatten().next();
    let finish_reason = candidate.as_mut().and_then(|it| it.finish_reason.take());
    Ok(Reply {
        content: candidate.map(content),
        finish_reason: finish_reason.unwrap_or_default(),
        block_reason: reply.prompt_feedback.and_then(|it| it.block_reason),
        error: reply.error,
        model: reply.model_version,
        usage: reply.usage_metadata.map(Usage::from),
        ..Reply::default()
    })
}

fn content(candidate: Candidate) -> Content {
    let parts = candidate.content.and_then(|content| content.parts);
    let parts: Vec<_> = parts.into_iter().flatten().map(Value::from).collect();
    let text_of = |is_thought: bool| {
        let wanted = |part: &&Value| (part["thought"] == true) == is_thought;
        joined(parts.iter().filter(wanted), "text")
    };
    Content {
        text: text_of(false),
        reasoning: text_of(true),
        calls: function_calls(&parts)
            .map(|call| asked_call(&call["id"], &call["name"], &call["args"]))
            .collect(),
        parts,
        continuation: candidate.continuation_token,
    }
}

pub fn function_calls(parts: &[Value]) -> impl Iterator<Item = &Value> {
    let calls = parts.iter().map(|part| &part["functionCall"]);
    calls.filter(|call| call.is_object())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GeminiReply {
    error: Option<Value>,
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<GeminiUsage>,
    model_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    content: Option<CandidateContent>,
    finish_reason: Option<String>,
    continuation_token: Option<String>,
}

#[derive(Deserialize)]
struct CandidateContent {
    parts: Option<Vec<Map<String, Value>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiUsage {
    prompt_token_count: Count,
    tool_use_prompt_token_count: Count,
    cached_content_token_count: Count,
    candidates_token_count: Count,
    thoughts_token_count: Count,
}

impl From<GeminiUsage> for Usage {
    fn from(counts: GeminiUsage) -> Self {
        let sum = |a: Count, b: Count| a.0.saturating_add(b.0);
        Self {
            prompt_tokens: sum(
                counts.prompt_token_count,
                counts.tool_use_prompt_token_count,
            ),
            completion_tokens: sum(counts.candidates_token_count, counts.thoughts_token_count),
            reasoning_tokens: counts.thoughts_token_count.0,
            cached_tokens: counts.cached_content_token_count.0,
            ..Self::default()
        }
    }
}
