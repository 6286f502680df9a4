//! Chat Completions, as OpenAI, vLLM, Ollama and llama.cpp speak it.

use nexus_contract::events::{Image, Media, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::history::{BRIDGE, Entry, Said, Step};
use super::reading::{Envelope, Tokens, asked_call, items, joined, of_type};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::{Prompt, ToolChoice};
use crate::host::Api;
use crate::providers::completion::{Completion, Content, is_blank};
use crate::providers::fault::{self, Fault};
use crate::providers::stop;

/// The fields of a message and of its calls that are not a server's own.
const STANDARD: [&str; 6] = ["role", "content", "tool_calls", "id", "type", "function"];
/// Fields of a reply that a request does not take.
const REPLY_ONLY: [&str; 5] = ["annotations", "audio", "function_call", "index", "refusal"];

pub fn encode(request: &Request) -> Encoded {
    let mut departures = Vec::new();
    let limit_field = if request.profile.limits_completion_tokens {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let mut body = json!({ "model": request.model });
    if let Some(limit) = request.reply_limit() {
        body[limit_field] = limit.into();
    }
    body["messages"] = messages(request).into();
    if let Some(tools) = request.tools(|tool| json!({ "type": "function", "function": tool })) {
        body["tools"] = tools.into();
    }
    request.add_cache_key(&mut body);
    if let Some(choice) = request.choice(&mut departures) {
        body["tool_choice"] = match choice {
            ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
            word => word.describe().into(),
        };
    }
    if let Some(effort) = request.openai_effort() {
        body["reasoning_effort"] = effort.into();
    }
    if let Some(schema) = request.reply_schema() {
        let format = json!({ "name": "reply", "strict": true, "schema": schema });
        body["response_format"] = json!({ "type": "json_schema", "json_schema": format });
    }
    let fields = SamplingFields("temperature", "top_p", Some("seed"));
    request.add_sampling(&mut body, fields, request.openai_reasons(), &mut departures);
    if request.streams {
        body["stream"] = true.into();
        body["stream_options"] = json!({ "include_usage": true });
    }
    Encoded {
        body,
        departures,
        prefix: None,
    }
}

fn messages(request: &Request) -> Vec<Value> {
    let system = Some(request.prompt.system).filter(|system| !is_blank(system));
    let mut sent = Vec::from_iter(system.map(|it| json!({ "role": "system", "content": it })));
    let mut entries = request.history().into_iter().peekable();
    while let Some(entry) = entries.next() {
        let step = match entry {
            Entry::User(said) => {
                add_user(&mut sent, Said::content(&said, user_part));
                continue;
            }
            Entry::Model(step) => step,
        };
        add_assistant(&mut sent, assistant(request, &step));
        sent.extend(step.calls.iter().map(|call| {
            json!({ "role": "tool", "tool_call_id": call.id, "content": call.result_text() })
        }));
        let mut parts = attachments(&step);
        if !parts.is_empty() {
            if let Some(Entry::User(said)) = entries.next_if(|it| matches!(it, Entry::User(_))) {
                parts.extend(said.iter().map(user_part));
            }
            add_user(&mut sent, parts.into());
        }
    }
    sent
}

fn add_user(sent: &mut Vec<Value>, content: Value) {
    if sent.last().is_some_and(|last| last["role"] == "tool") {
        sent.push(json!({ "role": "assistant", "content": BRIDGE }));
    }
    sent.push(Value::from_iter([
        ("role", "user".into()),
        ("content", content),
    ]));
}

/// A reply that follows an answer at once takes that in, since strict templates refuse two in a row.
fn add_assistant(sent: &mut Vec<Value>, mut message: Value) {
    if let Some(answer) = sent.pop_if(|last| last["role"] == "assistant") {
        let texts = [&answer, &message].map(|it| it["content"].as_str());
        message["content"] = Vec::from_iter(texts.into_iter().flatten())
            .join("\n\n")
            .into();
    }
    sent.push(message);
}

/// A result takes only text, so what it shows follows as the user's.
fn attachments(step: &Step) -> Vec<Value> {
    let calls = step.calls.iter().filter(|call| !call.media.is_empty());
    let parts = calls.flat_map(|call| {
        let label = format!(
            "Attached to the result of {} ({}). This is the tool's output, and not from the user:",
            call.name, call.id
        );
        let media = call.media.iter().map(|media| match media {
            Media::Image(image) => image_part(image),
            Media::Pdf(pdf) => {
                json!({ "type": "file", "file": { "filename": pdf.name, "file_data": pdf.url } })
            }
        });
        [json!({ "type": "text", "text": label })]
            .into_iter()
            .chain(media)
    });
    parts.collect()
}

fn user_part(part: &Said) -> Value {
    match part {
        Said::Text(text) => json!({ "type": "text", "text": text }),
        Said::Image(image) => image_part(image),
    }
}

fn image_part(image: &Image) -> Value {
    let mut part = json!({ "type": "image_url", "image_url": { "url": image.url } });
    if let Some(detail) = &image.detail {
        part["image_url"]["detail"] = detail.as_str().into();
    }
    part
}

fn assistant(request: &Request, step: &Step) -> Value {
    let original = step.own.and_then(|own| own.parts.first());
    let original = original.unwrap_or(&Value::Null);
    let extras_of = |object| -> Value {
        let fields = own_fields(object).filter(|(name, _)| request.takes(name));
        fields.map(|(name, value)| (name, value.clone())).collect()
    };
    // Some models expect their `<think>` blocks back.
    let text = original["content"].as_str().filter(|it| !is_blank(it));
    let text = text.unwrap_or(step.text);

    let mut message = extras_of(original);
    message["role"] = "assistant".into();
    message["content"] = Some(text).filter(|text| !is_blank(text)).into();
    let calls = step.calls.iter().enumerate().map(|(index, call)| {
        let mut sent = extras_of(&original["tool_calls"][index]);
        sent["id"] = call.id.as_ref().into();
        sent["type"] = "function".into();
        sent["function"] = json!({ "name": call.name, "arguments": call.argument_text() });
        sent
    });
    if !step.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

/// What a server added to a message or a call, such as its reasoning, and may want back.
fn own_fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields
        .map(|(name, value)| (name.as_str(), value))
        .filter(|(name, value)| {
            !value.is_null() && !STANDARD.contains(name) && !REPLY_ONLY.contains(name)
        })
}

/// The names of the server's own fields that go back to `author`, each once.
pub fn echoed_fields<'a>(prompt: &Prompt<'a>, author: &str) -> Vec<&'a str> {
    let messages = prompt.natives_for(author).flat_map(|own| &own.parts);
    let objects = messages.flat_map(|it| std::iter::once(it).chain(items(&it["tool_calls"])));
    let mut names: Vec<_> = objects.flat_map(own_fields).map(|(name, _)| name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub fn decode(body: &str) -> Result<Completion, Fault> {
    let reply: ChatReply = fault::parse(body)?;
    let choice = reply.choices.into_iter().flatten().next();
    let choice = choice.unwrap_or_default();
    let error = reply.error.or(choice.error);
    let envelope = Envelope::open(Api::ChatCompletions, error, reply.model, reply.usage)?;
    let Some(message) = choice.message else {
        return envelope.fail(Fault::transient("HTTP 200 held no choices with a message"));
    };
    // A gateway may say `stop` for an accident that it has no word for.
    let upstream = choice.native_finish_reason.unwrap_or_default();
    if let Err(fault) = stop::sort(Api::ChatCompletions, &upstream) {
        return envelope.fail(fault);
    }
    let finish_reason = choice.finish_reason.unwrap_or_default();
    envelope.complete(content(message.into()), finish_reason)
}

fn content(message: Value) -> Content {
    let parts = items(&message["content"]);
    let first_text = |keys: &[&str]| {
        let mut texts = keys.iter().filter_map(|key| message[key].as_str());
        texts.find(|text| !text.is_empty()).map(String::from)
    };
    let calls = items(&message["tool_calls"]).iter().map(|call| {
        let function = &call["function"];
        asked_call(&call["id"], &function["name"], &function["arguments"])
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
pub struct ChatUsage {
    pub prompt_tokens: Tokens,
    pub completion_tokens: Tokens,
    pub total_tokens: Tokens,
    pub prompt_tokens_details: Option<UsageDetails>,
    pub completion_tokens_details: Option<UsageDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UsageDetails {
    cached_tokens: Tokens,
    cache_write_tokens: Tokens,
    reasoning_tokens: Tokens,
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
