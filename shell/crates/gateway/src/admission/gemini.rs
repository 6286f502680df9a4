//! A request of Gemini's `generateContent`. Each field has two spellings: `fileData` and `file_data`.

use serde_json::Value;

use super::rules::{Checked, content, fields_where, list, one_reply};
use crate::denial::{Denial, DenialKind};
use crate::prompt::{Item, MEDIA, Prompt, text};

const FIELDS: &[&str] = &[
    "contents",
    "generationConfig",
    "labels",
    "safetySettings",
    "systemInstruction",
    "toolConfig",
    "tools",
];
const PART_FIELDS: &[&str] = &[
    "functionCall",
    "functionResponse",
    "inlineData",
    "mediaResolution",
    "partMetadata",
    "text",
    "thought",
    "thoughtSignature",
    "videoMetadata",
];

pub fn admit<'a>(body: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    fields(body, FIELDS)?;
    one_reply(
        get(get(body, "generationConfig")?, "candidateCount")?,
        "candidateCount",
    )?;
    fields(get(body, "toolConfig")?, &["functionCallingConfig"])?;
    for tool in list(get(body, "tools")?)? {
        fields(tool, &["functionDeclarations"]).map_err(|denial| Denial {
            message: denial.message + " in `tools`",
            ..denial
        })?;
        for function in list(get(tool, "functionDeclarations")?)? {
            let schema = ["parametersJsonSchema", "parameters_json_schema"]
                .into_iter()
                .find(|it| function.get(it).is_some());
            prompt.offer(function, schema.unwrap_or("parameters"));
        }
    }
    turn(get(body, "systemInstruction")?, "system", prompt)?;
    list(get(body, "contents")?)?
        .iter()
        .try_for_each(|it| turn(it, text(&it["role"]), prompt))
}

fn is_spelling(given: &str, name: &str) -> bool {
    let [given, name] = [given, name].map(|it| {
        it.bytes()
            .filter(|it| *it != b'_')
            .map(|it| it.to_ascii_lowercase())
    });
    given.eq(name)
}

fn fields(value: &Value, known: &[&str]) -> Checked {
    fields_where(value, |given| {
        known.iter().any(|name| is_spelling(given, name))
    })
}

/// A field in either spelling, and not in both.
fn get<'a>(value: &'a Value, name: &str) -> Checked<&'a Value> {
    let mut found = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(given, _)| is_spelling(given, name));
    match (found.next(), found.next()) {
        (first, None) => Ok(first.map_or(&Value::Null, |(_, value)| value)),
        _ => Err(DenialKind::Content.saying(format!("`{name}` in two spellings"))),
    }
}

fn turn<'a>(turn: &'a Value, role: &str, prompt: &mut Prompt<'a>) -> Checked {
    fields(turn, &["parts", "role"])?;
    let mut calls = Vec::new();
    let said = content(get(turn, "parts")?, |part| {
        fields(part, PART_FIELDS)?;
        calls.extend(get(part, "functionCall")?["name"].as_str());
        let result = get(part, "functionResponse")?;
        for inner in list(get(result, "parts")?)? {
            fields(inner, &["inlineData"])?;
        }
        if result.is_object() {
            let (id, name, response) = (
                text(&result["id"]),
                text(&result["name"]),
                &result["response"],
            );
            let is_error = !response["error"].is_null();
            prompt.items.push(Item::Result {
                id,
                name,
                text: response.to_string().into(),
                is_error,
            });
        }
        let media = get(part, "inlineData")?.is_object().then_some(MEDIA);
        Ok(part["text"]
            .as_str()
            .filter(|_| part["thought"] != true)
            .or(media))
    })?;
    prompt.say(role, said);
    calls.into_iter().for_each(|name| prompt.call("", name));
    Ok(())
}
