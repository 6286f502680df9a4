//! The same reply in each of the four wire APIs, in one piece or as a stream.

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::server::Reply;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Chat,
    Responses,
    Messages,
    Gemini,
}

/// Every reply costs 10 tokens in and 3 out.
#[derive(Clone, Default)]
pub struct Said {
    text: String,
    /// Each is an id and a tool's name. The arguments are always `{"path": "."}`.
    calls: Vec<(&'static str, &'static str)>,
    reason: Option<&'static str>,
}

impl Said {
    pub fn text(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            ..Self::default()
        }
    }

    pub fn calls(calls: &[(&'static str, &'static str)]) -> Self {
        Self {
            calls: calls.to_vec(),
            ..Self::default()
        }
    }

    pub fn listing() -> Self {
        Self::calls(&[("c1", "list_files")])
    }

    pub fn ending(self, reason: &'static str) -> Self {
        Self {
            reason: Some(reason),
            ..self
        }
    }
}

const ARGUMENTS: &str = r#"{"path": "."}"#;

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2))
        .into()
}

impl Wire {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    /// An agent with the file tools, on `model-a`.
    pub fn agent(self, mut settings: Value) -> Agent {
        let vendor = match self {
            Self::Chat | Self::Responses => "openai",
            Self::Messages => "anthropic",
            Self::Gemini => "gemini",
        };
        if self == Self::Responses {
            settings["api"] = "responses".into();
        }
        Agent::react().files().on(vendor, settings)
    }

    pub fn done(self) -> Reply {
        self.whole(&Said::text("Done."))
    }

    pub fn whole(self, said: &Said) -> Reply {
        Reply::ok(self.body(said))
    }

    pub fn stream(self, said: &Said) -> Reply {
        Reply::events(self.events(said))
    }

    pub fn body(self, said: &Said) -> Value {
        let Said { text, reason, .. } = said;
        let with_calls = |first: Value, call: &dyn Fn(&str, &str) -> Value| {
            let calls = said.calls.iter().map(|(id, name)| call(id, name));
            Value::from_iter(
                Some(first)
                    .filter(|_| !text.is_empty())
                    .into_iter()
                    .chain(calls),
            )
        };
        let (arguments, usage) = (
            json!({ "path": "." }),
            json!({ "input_tokens": 10, "output_tokens": 3 }),
        );
        match self {
            Self::Chat => {
                let calls = said.calls.iter().map(|(id, name)| json!({ "id": id, "function": { "name": name, "arguments": ARGUMENTS } }));
                let message = json!({ "content": text, "tool_calls": Value::from_iter(calls) });
                let choice =
                    json!({ "message": message, "finish_reason": reason.unwrap_or("stop") });
                json!({ "choices": [choice], "usage": { "prompt_tokens": 10, "completion_tokens": 3 } })
            }
            Self::Responses => json!({
                "status": reason.map_or("completed", |_| "incomplete"),
                "incomplete_details": reason.map(|reason| json!({ "reason": reason })),
                "output": with_calls(
                    json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": text }] }),
                    &|id, name| json!({ "type": "function_call", "call_id": id, "name": name, "arguments": ARGUMENTS }),
                ),
                "usage": usage,
            }),
            Self::Messages => json!({
                "stop_reason": reason.unwrap_or("end_turn"),
                "content": with_calls(
                    json!({ "type": "text", "text": text }),
                    &|id, name| json!({ "type": "tool_use", "id": id, "name": name, "input": arguments }),
                ),
                "usage": usage,
            }),
            Self::Gemini => {
                let call = |id: &str, name: &str| json!({ "functionCall": { "id": id, "name": name, "args": arguments } });
                let content = json!({ "parts": with_calls(json!({ "text": text }), &call) });
                json!({
                    "candidates": [{ "content": content, "finishReason": reason.unwrap_or("STOP") }],
                    "usageMetadata": { "promptTokenCount": 10, "candidatesTokenCount": 3 },
                })
            }
        }
    }

    /// Text and arguments come in halves, and the last event is the stream's ending.
    pub fn events(self, said: &Said) -> Vec<Value> {
        let (mut body, mut events) = (self.body(said), Vec::new());
        let texts = halves(&said.text);
        match self {
            Self::Chat => {
                let chunk = |delta: Value| json!({ "choices": [{ "delta": delta }] });
                events.extend(texts.map(|text| chunk(json!({ "content": text }))));
                for (index, (id, name)) in said.calls.iter().enumerate() {
                    let [start, rest] = halves(ARGUMENTS);
                    let pieces = [
                        json!({ "index": index, "id": id, "function": { "name": name, "arguments": start } }),
                        json!({ "index": index, "function": { "arguments": rest } }),
                    ];
                    events.extend(pieces.map(|piece| chunk(json!({ "tool_calls": [piece] }))));
                }
                events.extend([
                    json!({ "choices": [{ "finish_reason": body["choices"][0]["finish_reason"] }] }),
                    json!({ "choices": [], "usage": body["usage"] }),
                    json!("[DONE]"),
                ]);
            }
            Self::Responses => {
                events
                    .extend(texts.map(
                        |text| json!({ "type": "response.output_text.delta", "delta": text }),
                    ));
                let kind = format!("response.{}", body["status"].as_str().unwrap());
                events.push(json!({ "type": kind, "response": body }));
            }
            Self::Messages => {
                let usage = json!({ "input_tokens": 10, "output_tokens": 1 });
                events.push(json!({ "type": "message_start", "message": { "usage": usage } }));
                for (index, block) in body["content"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .enumerate()
                {
                    let (field, key, whole) = match block["type"].as_str() {
                        Some("text") => ("text", "text", said.text.as_str()),
                        _ => ("input", "partial_json", ARGUMENTS),
                    };
                    block[field] = if field == "text" {
                        json!("")
                    } else {
                        json!({})
                    };
                    events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
                    events.extend(halves(whole).map(|half| json!({ "type": "content_block_delta", "index": index, "delta": { key: half } })));
                }
                let delta = json!({ "stop_reason": body["stop_reason"] });
                events.extend([
                    json!({ "type": "ping" }),
                    json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": 3 } }),
                    json!({ "type": "message_stop" }),
                ]);
            }
            Self::Gemini => {
                events.extend(texts.map(|text| json!({ "candidates": [{ "content": { "parts": [{ "text": text }] } }] })));
                let parts = body["candidates"][0]["content"]["parts"]
                    .as_array_mut()
                    .unwrap();
                parts.retain(|part| part.get("text").is_none());
                events.push(body);
            }
        }
        events
    }
}
