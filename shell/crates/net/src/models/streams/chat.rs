//! Chat Completions. Servers add fields of their own to a delta and want them back, so deltas are
//! merged by shape and not by name.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::joiner::{Joiner, StreamError, append, failure};

/// Fields that arrive in fragments, as do those that start with `reasoning`. Others come whole.
const FRAGMENTED: [&str; 6] = [
    "content",
    "refusal",
    "arguments",
    "text",
    "summary",
    "thinking",
];

#[derive(Deserialize)]
pub struct Chunk {
    error: Option<Value>,
    /// An error, which some servers write at the top, in a chunk with no choices.
    message: Option<Value>,
    code: Option<Value>,
    choices: Option<Vec<ChoiceDelta>>,
    usage: Option<Value>,
    model: Option<String>,
}

#[derive(Deserialize)]
struct ChoiceDelta {
    delta: Option<Map<String, Value>>,
    finish_reason: Option<String>,
    native_finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Default)]
pub struct ChatJoiner {
    message: Map<String, Value>,
    finish_reason: Option<String>,
    native_finish_reason: Option<String>,
    usage: Option<Value>,
    model: Option<String>,
}

impl Joiner for ChatJoiner {
    type Event = Chunk;

    fn add(&mut self, chunk: Chunk) -> Option<Value> {
        self.usage = chunk.usage.or(self.usage.take());
        keep_latest(&mut self.model, chunk.model);
        let message = chunk.message.filter(|_| chunk.choices.is_none());
        let bare = message.map(|message| json!({ "message": message, "code": chunk.code }));
        let mut error = chunk.error.or(bare);
        if let Some(choice) = chunk.choices.into_iter().flatten().next() {
            merge_fields(&mut self.message, choice.delta.unwrap_or_default());
            keep_latest(&mut self.finish_reason, choice.finish_reason);
            keep_latest(&mut self.native_finish_reason, choice.native_finish_reason);
            error = error.or(choice.error);
        }
        error.map(|error| failure(error, self.usage.as_ref()))
    }

    fn finish(&mut self, said_done: bool) -> Result<Value, StreamError> {
        match (said_done, &self.finish_reason) {
            // llama.cpp has ended so after an error, which it wrote outside any event.
            (true, None) if self.usage.is_none() => {
                return Err(StreamError::Lacks("a finish reason"));
            }
            (true, _) => {}
            (false, Some(_)) => return Err(StreamError::Lacks("`[DONE]`")),
            (false, None) => return Err(StreamError::Unended),
        }
        let mut choice = json!({ "message": self.message, "finish_reason": self.finish_reason });
        if let Some(reason) = self.native_finish_reason.take() {
            choice["native_finish_reason"] = reason.into();
        }
        Ok(json!({ "model": self.model, "choices": [choice], "usage": self.usage }))
    }

    fn usage(&self) -> Option<(&'static str, Value)> {
        Some(("usage", self.usage.clone()?))
    }
}

fn keep_latest(kept: &mut Option<String>, latest: Option<String>) {
    if latest.as_deref().is_some_and(|text| !text.is_empty()) {
        *kept = latest;
    }
}

fn merge_fields(whole: &mut Map<String, Value>, delta: Map<String, Value>) {
    for (name, value) in delta {
        merge(&name, whole.entry(&name).or_insert(Value::Null), value);
    }
}

fn merge(name: &str, whole: &mut Value, delta: Value) {
    let is_fragment = FRAGMENTED.contains(&name) || name.starts_with("reasoning");
    match (whole, delta) {
        (_, Value::Null) => {}
        (whole, Value::String(text)) if text.is_empty() && !whole.is_null() => {}
        (Value::Object(whole), Value::Object(delta)) => merge_fields(whole, delta),
        // Mistral sends its thinking as a list of parts, and then its answer as plain text.
        (Value::Array(parts), Value::String(text)) => parts.push(text_part(text)),
        (whole, Value::Array(items)) => {
            let mut list = match whole.take() {
                Value::Array(list) => list,
                Value::String(text) if !text.is_empty() => vec![text_part(text)],
                _ => Vec::new(),
            };
            items.into_iter().for_each(|item| add_item(&mut list, item));
            *whole = list.into();
        }
        (whole, Value::String(text)) if is_fragment => append(whole, text),
        // Some servers split a tool's name, and some repeat it with every fragment.
        (whole, Value::String(text)) if name == "name" && *whole != text => append(whole, text),
        (whole, delta) => *whole = delta,
    }
}

fn text_part(text: String) -> Value {
    json!({ "type": "text", "text": text })
}

fn add_item(list: &mut Vec<Value>, item: Value) {
    let candidate = list
        .iter_mut()
        .rfind(|earlier| earlier["index"] == item["index"]);
    match candidate {
        Some(earlier) if continues(earlier, &item) => merge("", earlier, item),
        _ => list.push(item),
    }
}

/// Whether an item is more of an earlier one that has the same index, or that also has none.
fn continues(earlier: &Value, item: &Value) -> bool {
    let is_set = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let differs =
        |key: &str| is_set(&earlier[key]) && is_set(&item[key]) && earlier[key] != item[key];
    let is_indexed = !item["index"].is_null();
    match item.get("function") {
        Some(function) if !is_set(&function["name"]) => true,
        // Some servers give every call the index 0, or none.
        Some(_) if is_indexed => !differs("id"),
        Some(_) => is_set(&item["id"]) && earlier["id"] == item["id"],
        None => is_indexed && !differs("type") && !differs("id"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::joined;
    use super::*;
    use nexus_record::effects::http::Api;

    fn message(deltas: Value) -> Value {
        let deltas = deltas.as_array().unwrap().iter();
        let chunks = deltas.map(|delta| json!({ "choices": [{ "delta": delta }] }));
        let last = json!({ "choices": [{ "finish_reason": "stop" }] });
        let events: Vec<_> = chunks.chain([last, json!("[DONE]")]).collect();
        joined(Api::ChatCompletions, &events).unwrap()["choices"][0]["message"].take()
    }

    fn calls(fragments: Value) -> Vec<(Value, Value)> {
        let fragments = fragments.as_array().unwrap().iter();
        let deltas = fragments.map(|fragment| json!({ "tool_calls": [fragment] }));
        let message = message(deltas.collect());
        let calls = message["tool_calls"].as_array().unwrap().iter();
        calls
            .map(|call| &call["function"])
            .map(|function| (function["name"].clone(), function["arguments"].clone()))
            .collect()
    }

    #[test]
    fn calls_are_told_apart_however_a_server_numbers_them() {
        let call = |index: Value, id: &str, name: &str, arguments: &str| json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments } });
        let (first, second, none) = (|| json!(0), || json!(1), || Value::Null);
        for fragments in [
            [
                call(first(), "x", "ab", "1"),
                call(second(), "x", "c", "3"),
                call(first(), "", "", "2"),
            ],
            [
                call(first(), "x", "a", "1"),
                call(first(), "x", "b", "2"),
                call(first(), "y", "c", "3"),
            ],
            [
                call(first(), "x", "ab", "1"),
                call(first(), "x", "ab", "2"),
                call(second(), "y", "c", "3"),
            ],
            [
                call(none(), "", "ab", "1"),
                call(none(), "", "", "2"),
                call(none(), "", "c", "3"),
            ],
        ] {
            assert_eq!(
                calls(json!(fragments)),
                [(json!("ab"), json!("12")), (json!("c"), json!("3"))]
            );
        }
    }

    #[test]
    fn a_servers_own_fields_are_joined_too() {
        let detail = |text: &str| json!([{ "index": 0, "type": "reasoning.text", "text": text, "format": "f" }]);
        let sealed = json!({ "index": 0, "type": "reasoning.encrypted", "data": "d" });
        let joined = message(json!([
            { "role": "assistant", "reasoning_content": "a", "reasoning_details": detail("a") },
            { "role": "assistant", "reasoning_content": "b", "reasoning_details": detail("b") },
            { "content": "c", "reasoning_content": null, "reasoning_details": [sealed] },
        ]));
        let details = [&detail("ab")[0], &sealed];
        assert_eq!(
            joined,
            json!({ "role": "assistant", "reasoning_content": "ab", "reasoning_details": details, "content": "c" })
        );
    }

    #[test]
    fn content_may_change_from_parts_to_text() {
        let thinking = json!({ "type": "thinking", "thinking": [] });
        let joined =
            message(json!([{ "content": "" }, { "content": [thinking] }, { "content": "a" }]));
        assert_eq!(joined["content"], json!([thinking, text_part("a".into())]));
    }
}
