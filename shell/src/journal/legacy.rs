//! Brings a line of a Go Nexus journal into the spelling that our types read. Go's decoder
//! ignores case and `null`, and hand-built journals lean on both.

use serde_json::Value;

use super::Line;

const ENVELOPE: &[&str] = &["seq", "ts", "type", "depth", "payload"];
const PAYLOAD: &[&str] = &[
    "Arguments",
    "Content",
    "CostUSD",
    "Error",
    "FinishReason",
    "ID",
    "Model",
    "Name",
    "Output",
    "Role",
    "ToolCalls",
    "TurnID",
    "Usage",
];
const USAGE: &[&str] = &[
    "PromptTokens",
    "CompletionTokens",
    "TotalTokens",
    "ReasoningTokens",
    "CachedTokens",
    "CacheWriteTokens",
];

pub fn parse(text: &str) -> serde_json::Result<Line> {
    let mut line: Value = serde_json::from_str(text)?;
    respell(&mut line, ENVELOPE);
    if let Some(payload) = line.get_mut("payload") {
        respell(payload, PAYLOAD);
        if let Some(usage) = payload.get_mut("Usage") {
            respell(usage, USAGE);
        }
        for call in payload
            .get_mut("ToolCalls")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            respell(call, PAYLOAD);
            if let Some(arguments) = call
                .get_mut("Arguments")
                .filter(|arguments| !arguments.is_string())
            {
                *arguments = arguments.to_string().into();
            }
        }
    }
    serde_json::from_str(&line.to_string())
}

fn respell(value: &mut Value, names: &[&str]) {
    let Value::Object(map) = value else { return };
    let entries = std::mem::take(map)
        .into_iter()
        .filter(|(_, value)| !value.is_null());
    map.extend(entries.map(|(key, value)| {
        (
            names
                .iter()
                .find(|name| name.eq_ignore_ascii_case(&key))
                .map_or(key, |name| (*name).to_owned()),
            value,
        )
    }));
}
