//! OpenAI Responses, whose last event holds the whole response.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::joiner::{Joiner, StreamError, failure};

#[derive(Deserialize)]
pub struct ResponsesEvent {
    #[serde(rename = "type", default)]
    kind: String,
    response: Option<Map<String, Value>>,
    item: Option<Value>,
    /// A gateway's error. OpenAI's own has its `code` and `message` at the top.
    error: Option<Value>,
    code: Option<Value>,
    message: Option<Value>,
    param: Option<Value>,
}

#[derive(Default)]
pub struct ResponsesJoiner {
    /// The output so far, for servers that leave it out of the last event.
    items: Vec<Value>,
}

impl Joiner for ResponsesJoiner {
    type Event = ResponsesEvent;

    fn add(&mut self, event: ResponsesEvent) -> Option<Value> {
        if let Some(error) = event.error {
            return Some(failure(error, None));
        }
        match event.kind.trim_start_matches("response.") {
            "error" => {
                let error =
                    json!({ "code": event.code, "message": event.message, "param": event.param });
                Some(failure(error, None))
            }
            "output_item.done" => {
                self.items.extend(event.item);
                None
            }
            status @ ("completed" | "incomplete" | "failed") => {
                let mut response = Value::Object(event.response.unwrap_or_default());
                if response["output"].as_array().is_none_or(Vec::is_empty) {
                    response["output"] = std::mem::take(&mut self.items).into();
                }
                if response["status"].is_null() {
                    response["status"] = status.into();
                }
                Some(response)
            }
            _ => None,
        }
    }

    fn finish(&mut self, _: bool) -> Result<Value, StreamError> {
        Err(StreamError::Unended)
    }

    /// The usage so far. Only the last event has any.
    fn usage(&self) -> Option<(&'static str, Value)> {
        None
    }
}
