//! Gemini's `generateContent`.

use nexus_contract::events::{Media, split_data_url};
use nexus_contract::replies::gemini::function_calls;
use serde_json::{Value, json};

use super::history::{Call, Entry, Said, Step};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::ToolChoice;
use crate::providers::completion::is_blank;
use crate::providers::effort::Effort;
use crate::providers::tools::Declaration;

/// What stands in on a call that Gemini did not sign: `skip_thought_signature_validator`, in base64.
const NO_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

pub fn encode(request: &Request) -> Encoded {
    let (prompt, mut departures) = (request.prompt, Vec::new());
    let mut config = json!({});
    if let Some(limit) = request.reply_limit() {
        config["maxOutputTokens"] = limit.into();
    }
    let thinking = thinking_config(request, &mut departures);
    if !thinking.is_null() {
        config["thinkingConfig"] = thinking;
    }
    if let Some(schema) = request.reply_schema() {
        config["responseMimeType"] = "application/json".into();
        config["responseJsonSchema"] = schema.clone();
    }
    let fields = SamplingFields("temperature", "topP", Some("seed"));
    request.add_sampling(&mut config, fields, false, &mut departures);

    let mut body = json!({ "generationConfig": config });
    body["contents"] = contents(request).into();
    if !is_blank(prompt.system) {
        body["systemInstruction"] = json!({ "parts": [{ "text": prompt.system }] });
    }
    if let Some(declared) = request.tools(declare) {
        body["tools"] = json!([{ "functionDeclarations": declared }]);
    }
    if let Some(choice) = request.choice(&mut departures) {
        body["toolConfig"]["functionCallingConfig"] = match choice {
            ToolChoice::Auto => json!({ "mode": "AUTO" }),
            ToolChoice::Required => json!({ "mode": "ANY" }),
            ToolChoice::None => json!({ "mode": "NONE" }),
            ToolChoice::Named(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
        };
    }
    if let Some(paused) = request.paused {
        body["continuationToken"] = paused.continuation.clone().into();
    }
    Encoded {
        body,
        departures,
        prefix: None,
    }
}

/// Declares a tool. `parameters` takes only a part of JSON Schema, and refuses such keywords as `$ref`.
fn declare(tool: &Declaration) -> Value {
    let field = if tool.has_free_schema {
        "parametersJsonSchema"
    } else {
        "parameters"
    };
    json!({ "name": tool.name, "description": tool.description, field: tool.parameters })
}

/// The role's effort wins over the provider's budget, since the API refuses both at once.
fn thinking_config(request: &Request, departures: &mut Vec<String>) -> Value {
    let (profile, thinking) = (request.profile, request.options.thinking.as_ref());
    let mut config = Value::Null;
    if let Some(thinking) = thinking {
        config["includeThoughts"] = thinking.shows_thoughts.into();
    }
    match (request.effort(), thinking.and_then(|it| it.budget)) {
        (None, None) => {}
        (Some(Effort::None), _) => config["thinkingBudget"] = 0.into(),
        (Some(Effort::Max), _) if profile.takes_effort => {
            departures.push("it has no effort `max`, so `xhigh` is sent".to_owned());
            config["thinkingLevel"] = "XHIGH".into();
        }
        (Some(effort), _) if profile.takes_effort => {
            config["thinkingLevel"] = effort.name().to_ascii_uppercase().into();
        }
        (Some(effort), _) => config["thinkingBudget"] = effort.as_budget(departures).into(),
        (None, Some(budget)) if profile.takes_budget => config["thinkingBudget"] = budget.into(),
        (None, Some(_)) => departures.push(
            "it refuses thinking.budget_tokens, so that is left out; to say how hard it should \
             think, give the role a reasoning_effort"
                .to_owned(),
        ),
    }
    config
}

fn contents(request: &Request) -> Vec<Value> {
    let mut contents = Vec::new();
    let mut add = |role: &str, parts: Vec<Value>| {
        if !parts.is_empty() {
            let fields = [("role", Value::from(role)), ("parts", parts.into())];
            contents.push(Value::from_iter(fields));
        }
    };
    let nests =
        |media: &Media| request.profile.nests_media && split_data_url(media.url()).is_some();
    for entry in request.history() {
        match entry {
            Entry::User(said) => add("user", said.iter().map(user_part).collect()),
            Entry::Model(step) => {
                let parts = model_parts(&step, request.profile.checks_signatures);
                let results = function_calls(&parts)
                    .zip(&step.calls)
                    .map(|(sent, call)| function_response(sent, call, nests));
                let media = step.calls.iter().flat_map(|call| &call.media);
                let beside = media
                    .filter(|media| !nests(media))
                    .map(|media| media_part(media.url()));
                let results = results.chain(beside).collect();
                add("model", parts);
                add("user", results);
            }
        }
    }
    contents
}

fn user_part(part: &Said) -> Value {
    match part {
        Said::Text(text) => json!({ "text": text }),
        Said::Image(image) => media_part(&image.url),
    }
}

fn media_part(url: &str) -> Value {
    match split_data_url(url) {
        Some((kind, data)) => json!({ "inlineData": { "mimeType": kind, "data": data } }),
        None => json!({ "fileData": { "fileUri": url } }),
    }
}

fn model_parts(step: &Step, needs_signature: bool) -> Vec<Value> {
    let mut parts = step.own.map(|own| own.parts.clone()).unwrap_or_else(|| {
        let calls = step.calls.iter().map(|_| json!({ "functionCall": {} }));
        let text = json!({ "text": step.text });
        std::iter::once(text).chain(calls).collect()
    });
    // A signature can arrive on a part with no text, and has to go back all the same.
    parts.retain(|part| {
        !part["text"].as_str().is_some_and(is_blank) || part.get("thoughtSignature").is_some()
    });
    let asking = parts.iter_mut().filter(|it| it["functionCall"].is_object());
    for (index, (part, call)) in asking.zip(&step.calls).enumerate() {
        if needs_signature && index == 0 && part["thoughtSignature"].is_null() {
            part["thoughtSignature"] = NO_SIGNATURE.into();
        }
        let sent = &mut part["functionCall"];
        sent["name"] = call.name.as_str().into();
        sent["args"] = call.arguments().into();
        if let Some(id) = sent.get_mut("id") {
            *id = call.id.as_ref().into();
        }
    }
    parts
}

fn function_response(sent: &Value, call: &Call, nests: impl Fn(&Media) -> bool) -> Value {
    let output = call.output_text();
    let mut response = json!({ "name": call.name, "response": { "output": output } });
    if let Some(error) = &call.outcome.error {
        response["response"]["error"] = error.as_str().into();
    }
    if let Some(id) = sent.get("id") {
        response["id"] = id.clone();
    }
    let nested = call.media.iter().filter(|media| nests(media));
    let nested: Vec<_> = nested.map(|media| media_part(media.url())).collect();
    if !nested.is_empty() {
        response["parts"] = nested.into();
    }
    Value::from_iter([("functionResponse", response)])
}
