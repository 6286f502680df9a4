//! Gemini's `generateContent`.

use nexus_contract::events::Usage;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use super::dialect::{Completion, Dialect, asked_call, is_blank, resendable};
use super::fault::{self, Fault};
use super::roles::Target;
use crate::conversation::{Message, Native, Prompt, Reply, ToolChoice, ToolOutcome};
use crate::plugin::{Boot, Invalid, Plugin};

/// Finish reasons that sampling again may cure. Any other unusual one is a block.
const MISFIRES: [&str; 5] = [
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "OTHER",
    "FINISH_REASON_UNSPECIFIED",
];

provider_settings! {
    /// Google's Gemini API.
    Gemini for Gemini {
        /// Only `api_key` is supported.
        auth: Auth = Auth::ApiKey,
        thinking: GeminiThinking,
        /// Refused if true.
        code_execution: bool,
    }
    no_effect {
        project_id: String,
        location: String,
        service_account_json: String,
        service_account_json_env: String,
        vertex: Map<String, Value>,
        cache: Map<String, Value>,
    }
}

keywords! { enum Auth { ApiKey, Vertex } }

settings! {
    struct GeminiThinking {
        enabled: bool,
        /// 0 or -1 leaves the budget to the model.
        budget_tokens: i64,
        /// Asks for summaries of the thoughts. They reach the journal, never the answer.
        include_thoughts: bool,
    }
}

impl Plugin for Gemini {
    type Part = Catalog;

    fn install(self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        if self.auth == Auth::Vertex {
            return Err(Invalid::unsupported("auth", "Vertex"));
        }
        if self.code_execution {
            return Err(Invalid::unsupported(
                "code_execution",
                "running code on the vendor's side",
            ));
        }
        self.register(boot, catalog);
        Ok(())
    }
}

impl Dialect for Gemini {
    fn encode(&self, target: &Target, prompt: &Prompt) -> String {
        let mut config = json!({ "maxOutputTokens": target.max_tokens });
        if let GeminiThinking {
            enabled: true,
            budget_tokens,
            include_thoughts,
        } = self.thinking
        {
            config["thinkingConfig"] = json!({ "includeThoughts": include_thoughts });
            if budget_tokens > 0 {
                config["thinkingConfig"]["thinkingBudget"] = budget_tokens.into();
            }
        }
        let mut body = json!({ "generationConfig": config });
        body["contents"] = contents(prompt).into();
        if !is_blank(prompt.system) {
            body["systemInstruction"] = json!({ "parts": [{ "text": prompt.system }] });
        }
        if !prompt.declared_tools().is_empty() {
            body["tools"] = json!([{ "functionDeclarations": prompt.declared_tools() }]);
        }
        if let Some(choice) = prompt.declared_choice() {
            body["toolConfig"]["functionCallingConfig"] = match choice {
                ToolChoice::Auto => json!({ "mode": "AUTO" }),
                ToolChoice::Required => json!({ "mode": "ANY" }),
                ToolChoice::None => json!({ "mode": "NONE" }),
                ToolChoice::Named(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
            };
        }
        body.to_string()
    }

    fn decode(&self, body: &str) -> Result<Completion, Fault> {
        let GeminiBody {
            error,
            candidates,
            prompt_feedback,
            usage_metadata,
            model_version,
        } = fault::parse(body)?;
        let usage = usage_metadata.map(Usage::from);
        if let Some(error) = error {
            return Err(Fault::from_error_object(&error).billed(usage));
        }
        let Some(Candidate {
            content,
            finish_reason,
        }) = candidates.into_iter().flatten().next()
        else {
            let fault = match prompt_feedback.and_then(|feedback| feedback.block_reason) {
                Some(reason) => Fault::permanent(format!(
                    "no candidates: the provider blocked the prompt ({reason})"
                )),
                None => Fault::transient("HTTP 200 held no candidates"),
            };
            return Err(fault.billed(usage));
        };
        let finish_reason = finish_reason.unwrap_or_default();
        if !matches!(finish_reason.as_str(), "STOP" | "MAX_TOKENS" | "") {
            let message = format!("the provider stopped the reply ({finish_reason})");
            let fault = if MISFIRES.contains(&finish_reason.as_str()) {
                Fault::transient
            } else {
                Fault::permanent
            };
            return Err(fault(message).billed(usage));
        }
        let parts = content
            .and_then(|content| content.parts)
            .unwrap_or_default();
        let text = parts
            .iter()
            .filter(|part| part["thought"] != true)
            .filter_map(|part| part["text"].as_str())
            .collect();
        let calls = function_calls(&parts)
            .map(|call| asked_call(call, "args"))
            .collect();
        let reply = Reply {
            text,
            calls,
            cut_off: finish_reason == "MAX_TOKENS",
            native: Native::GeminiParts(parts),
        };
        Ok(Completion {
            reply,
            finish_reason,
            model: model_version,
            usage,
        })
    }

    fn reasoning(&self) -> Option<String> {
        self.thinking
            .enabled
            .then(|| format!("{} tokens", self.thinking.budget_tokens))
    }
}

fn function_calls(parts: &[Value]) -> impl Iterator<Item = &Value> {
    parts
        .iter()
        .map(|part| &part["functionCall"])
        .filter(|call| call.is_object())
}

fn contents(prompt: &Prompt) -> Vec<Value> {
    let mut contents = Vec::new();
    let mut add = |role, parts: Vec<Value>| {
        if !parts.is_empty() {
            contents.push(json!({ "role": role, "parts": parts }));
        }
    };
    for message in prompt.messages {
        match message {
            Message::User(text) => add("user", vec![json!({ "text": text.as_str() })]),
            Message::Assistant(reply, outcomes) => {
                let parts = model_parts(reply);
                let calls = function_calls(&parts);
                let results = calls
                    .zip(outcomes)
                    .map(|(call, outcome)| function_response(call, outcome))
                    .collect();
                add("model", parts);
                add("user", results);
            }
        }
    }
    contents
}

fn model_parts(reply: &Reply) -> Vec<Value> {
    let mut parts = match &reply.native {
        Native::GeminiParts(parts) => parts.clone(),
        _ => {
            let calls = reply
                .calls
                .iter()
                .map(|call| json!({ "functionCall": { "name": call.name } }));
            std::iter::once(json!({ "text": reply.text }))
                .chain(calls)
                .collect()
        }
    };
    // A signature can arrive on a part with no text, and has to go back all the same.
    parts.retain(|part| {
        !part["text"].as_str().is_some_and(is_blank) || part.get("thoughtSignature").is_some()
    });
    let calls = parts
        .iter_mut()
        .filter_map(|part| part.get_mut("functionCall"))
        .filter(|call| call.is_object());
    for (call, asked) in calls.zip(&reply.calls) {
        call["args"] = resendable(&asked.arguments).into();
    }
    parts
}

fn function_response(call: &Value, outcome: &ToolOutcome) -> Value {
    let mut response =
        json!({ "name": call["name"], "response": { "output": outcome.output.as_str() } });
    if let Some(error) = &outcome.error {
        response["response"]["error"] = error.as_str().into();
    }
    if let Some(id) = call.get("id") {
        response["id"] = id.clone();
    }
    json!({ "functionResponse": response })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GeminiBody {
    error: Option<Value>,
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    #[serde(default, deserialize_with = "super::dialect::counts")]
    usage_metadata: Option<GeminiUsage>,
    model_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    content: Option<CandidateContent>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct CandidateContent {
    parts: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiUsage {
    prompt_token_count: u64,
    tool_use_prompt_token_count: u64,
    cached_content_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
}

impl From<GeminiUsage> for Usage {
    fn from(counts: GeminiUsage) -> Self {
        Self {
            prompt_tokens: counts
                .prompt_token_count
                .saturating_add(counts.tool_use_prompt_token_count),
            completion_tokens: counts
                .candidates_token_count
                .saturating_add(counts.thoughts_token_count),
            reasoning_tokens: counts.thoughts_token_count,
            cached_tokens: counts.cached_content_token_count,
            ..Self::default()
        }
    }
}
