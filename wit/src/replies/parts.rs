//! What reading a reply takes in every API.

use serde::Deserialize;
use serde_json::Value;

use crate::events::AskedCall;

/// A count as gateways write it: `8`, `8.0`, `"8"`, `null`, or `-1` for one that they lack.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Count(pub u64);

impl From<Value> for Count {
    fn from(value: Value) -> Self {
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
        // The cast saturates, at 0 too.
        let rounded = || float().map(|count: f64| count.round() as u64);
        Self(value.as_u64().or_else(rounded).unwrap_or_default())
    }
}

/// Servers send arguments as JSON text, as an object, or not at all.
pub fn asked_call(id: &Value, name: &Value, arguments: &Value) -> AskedCall {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    AskedCall {
        id: text(id),
        name: text(name),
        arguments: text(arguments),
    }
}

pub fn of_type<'a>(parts: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    parts.iter().filter(move |part| part["type"] == kind)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Joins the text that these parts have under `key`.
pub fn joined<'a>(parts: impl IntoIterator<Item = &'a Value>, key: &str) -> String {
    let texts = parts.into_iter().filter_map(|part| part[key].as_str());
    texts.collect()
}
