//! Gemini's `generateContent`.

use nexus_contract::events::{Media, Usage, split_data_url};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::history::{Call, Entry, Said, Step};
use super::reading::{Envelope, Tokens, asked_call, joined};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::ToolChoice;
use crate::host::{Api, Cause};
use crate::providers::completion::{Completion, Content, is_blank};
use crate::providers::effort::Effort;
use crate::providers::fault::{self, Fault};
use crate::providers::stop::Ending;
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

fn function_calls(parts: &[Value]) -> impl Iterator<Item = &Value> {
    let calls = parts.iter().map(|part| &part["functionCall"]);
    calls.filter(|call| call.is_object())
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

pub fn decode(body: &str) -> Result<Completion, Fault> {
    let reply: GeminiReply = fault::parse(body)?;
    let (model, usage) = (reply.model_version, reply.usage_metadata);
    let envelope = Envelope::open(Api::Gemini, reply.error, model, usage)?;
    let Some(candidate) = reply.candidates.into_iter().flatten().next() else {
        return envelope.fail(match reply.prompt_feedback.and_then(|it| it.block_reason) {
            Some(reason) => Fault::permanent(format!(
                "no candidates: the provider blocked the prompt ({reason})"
            ))
            .because(Cause::PolicyBlock),
            None => Fault::transient("HTTP 200 held no candidates"),
        });
    };
    let parts = candidate.content.and_then(|content| content.parts);
    let parts: Vec<_> = parts.into_iter().flatten().map(Value::from).collect();
    let text_of = |is_thought: bool| {
        let wanted = |part: &&Value| (part["thought"] == true) == is_thought;
        joined(parts.iter().filter(wanted), "text")
    };
    let content = Content {
        text: text_of(false),
        reasoning: text_of(true),
        calls: function_calls(&parts)
            .map(|call| asked_call(&call["id"], &call["name"], &call["args"]))
            .collect(),
        parts,
        continuation: candidate.continuation_token,
    };
    let completion = envelope.complete(content, candidate.finish_reason.unwrap_or_default())?;
    if completion.ending == Ending::Paused && completion.content.continuation.is_none() {
        let fault = Fault::transient("the reply ended in CONTINUATION, with no token for the rest");
        return Err(fault.billed(completion.usage));
    }
    Ok(completion)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GeminiReply {
    error: Option<Value>,
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<GeminiUsage>,
    model_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    content: Option<CandidateContent>,
    finish_reason: Option<String>,
    continuation_token: Option<String>,
}

#[derive(Deserialize)]
struct CandidateContent {
    parts: Option<Vec<Map<String, Value>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiUsage {
    prompt_token_count: Tokens,
    tool_use_prompt_token_count: Tokens,
    cached_content_token_count: Tokens,
    candidates_token_count: Tokens,
    thoughts_token_count: Tokens,
}

impl From<GeminiUsage> for Usage {
    fn from(counts: GeminiUsage) -> Self {
        let sum = |a: Tokens, b: Tokens| a.0.saturating_add(b.0);
        Self {
            prompt_tokens: sum(
                counts.prompt_token_count,
                counts.tool_use_prompt_token_count,
            ),
            completion_tokens: sum(counts.candidates_token_count, counts.thoughts_token_count),
            reasoning_tokens: counts.thoughts_token_count.0,
            cached_tokens: counts.cached_content_token_count.0,
            ..Self::default()
        }
    }
}
