//! Anthropic's Messages API.

mod cache;
mod thinking;
mod turns;

pub use cache::Cache;
use nexus_contract::events::Usage;
use serde::Deserialize;
use serde_json::{Value, json};

use self::turns::{Turns, text_block};
use super::reading::{Envelope, Tokens, asked_call, joined, of_type};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::ToolChoice;
use crate::host::Api;
use crate::providers::completion::{Completion, Content};
use crate::providers::fault::{self, Fault};
use crate::providers::stop::Ending;
use crate::providers::tools::Declaration;

pub fn encode(request: &Request) -> Encoded {
    let (prompt, mut departures) = (request.prompt, Vec::new());
    let mut system = Vec::from_iter(text_block(prompt.system));
    let mut tools = request.tools(declare).unwrap_or_default();
    let mut turns = Turns::of(request, &system, &tools);
    cache::mark(request, &mut system, &mut tools, turns.ends_of_user_turns());

    let limit = request
        .reply_limit()
        .unwrap_or(request.profile.longest_reply);
    let mut body = json!({ "model": request.model, "max_tokens": limit });
    let choice = request.choice(&mut departures);
    let mut thinking = thinking::Form::of(request, &mut departures);
    if choice.as_ref().is_some_and(ToolChoice::is_forced) {
        thinking = thinking.without_budget("while it is forced to call a tool", &mut departures);
    } else if request.profile.thinks_whole_turns && turns.opened_without_thinking() {
        thinking = thinking.without_budget("in a turn that began without that", &mut departures);
    }
    if request.profile.lowered_limit.is_some() {
        thinking = thinking.within(limit, &mut departures);
    }
    thinking.write(&mut body, limit);
    if let Some(schema) = request.reply_schema() {
        body["output_config"]["format"] = json!({ "type": "json_schema", "schema": schema });
    }
    let fields = SamplingFields("temperature", "top_p", None);
    request.add_sampling(&mut body, fields, thinking.is_on(), &mut departures);
    for (key, blocks) in [("system", system), ("tools", tools)] {
        if !blocks.is_empty() {
            body[key] = blocks.into();
        }
    }
    if let Some(choice) = choice {
        body["tool_choice"] = match choice {
            ToolChoice::Auto => json!({ "type": "auto" }),
            ToolChoice::Required => json!({ "type": "any" }),
            ToolChoice::None => json!({ "type": "none" }),
            ToolChoice::Named(name) => json!({ "type": "tool", "name": name }),
        };
    }
    let prefix = turns.digest();
    body["messages"] = turns.into_messages();
    if request.streams {
        body["stream"] = true.into();
    }
    Encoded {
        body,
        departures,
        prefix,
    }
}

fn declare(tool: &Declaration) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })
}

pub fn decode(body: &str) -> Result<Completion, Fault> {
    let reply: MessagesReply = fault::parse(body)?;
    let envelope = Envelope::open(Api::Messages, reply.error, reply.model, reply.usage)?;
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
    let mut completion = envelope.complete(content, reply.stop_reason.unwrap_or_default())?;
    if completion.ending == Ending::Paused {
        ready_to_resume(&mut completion);
    }
    Ok(completion)
}

/// A request may end neither in a call without its result, nor in white space.
fn ready_to_resume(paused: &mut Completion) {
    let last_block = paused.content.parts.last_mut();
    if !paused.content.calls.is_empty() {
        paused.ending = Ending::Finished;
    } else if let Some(Value::String(text)) = last_block.and_then(|it| it.get_mut("text")) {
        text.truncate(text.trim_end().len());
    }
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
    input_tokens: Tokens,
    output_tokens: Tokens,
    cache_read_input_tokens: Tokens,
    cache_creation_input_tokens: Tokens,
    cache_creation: Option<CacheWrites>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheWrites {
    ephemeral_1h_input_tokens: Tokens,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: Tokens,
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
