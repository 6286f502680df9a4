//! Chat Completions, as OpenAI, vLLM, Ollama and llama.cpp speak it.

use nexus_contract::events::{Image, Media};
use nexus_contract::replies::items;
use serde_json::{Value, json};

use super::history::{BRIDGE, Entry, Said, Step};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::{Prompt, ToolChoice};
use crate::providers::completion::is_blank;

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
