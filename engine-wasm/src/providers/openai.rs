//! Chat Completions, as OpenAI, vLLM, Ollama and llama.cpp speak it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use nexus_contract::events::{AskedCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use super::dialect::{Completion, Dialect, argument_text, is_blank, resendable};
use super::fault::{self, Fault};
use super::roles::Target;
use crate::conversation::{Message, Native, Prompt, Reply, ToolChoice};
use crate::plugin::{Boot, Invalid, Plugin};

const REASONING_MODELS: [&str; 4] = ["o1", "o3", "o4", "gpt-5"];
/// Fields of a reply that a request does not take.
const REPLY_ONLY: [&str; 5] = ["role", "annotations", "audio", "function_call", "index"];

provider_settings! {
    /// OpenAI's Chat Completions, and servers that imitate it.
    OpenAi for Openai {
        /// Only `openai` is supported.
        auth_mode: OpenAiAuthMode = OpenAiAuthMode::Openai,
        /// Sends `max_completion_tokens` whatever the model's name.
        force_reasoning: bool,
        reasoning: Reasoning,
        files: OpenAiFiles,
        /// The models whose server refused our first guess at the name of the token limit.
        #[serde(skip)]
        corrected: RefCell<BTreeSet<String>>,
    }
    no_effect {
        azure: Map<String, Value>,
        multimodal: Map<String, Value>,
    }
}

keywords! { enum OpenAiAuthMode { Openai, AzureKey, AzureAad } }

settings! {
    struct Reasoning {
        /// Sent as `reasoning_effort`, such as `low` or `high`.
        effort: Option<String>,
    }
    no_effect { enabled: bool, budget_tokens: u64, }
}

settings! {
    struct OpenAiFiles {
        /// Refused if true.
        enabled: bool,
    }
    no_effect { purpose: String, upload_threshold: u64, cache_uploads: bool, delete_on_shutdown: bool, }
}

impl Plugin for OpenAi {
    type Part = Catalog;

    fn install(self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        if self.auth_mode != OpenAiAuthMode::Openai {
            return Err(Invalid::unsupported("auth_mode", "Azure authentication"));
        }
        if self.files.enabled {
            return Err(Invalid::unsupported("files.enabled", "uploading files"));
        }
        self.register(boot, catalog);
        Ok(())
    }
}

impl OpenAi {
    fn limit_field(&self, model: &str) -> &'static str {
        let reasons = self.force_reasoning
            || REASONING_MODELS
                .iter()
                .any(|prefix| model.starts_with(prefix));
        let (first_guess, other) = if reasons {
            ("max_completion_tokens", "max_tokens")
        } else {
            ("max_tokens", "max_completion_tokens")
        };
        if self.corrected.borrow().contains(model) {
            other
        } else {
            first_guess
        }
    }
}

impl Dialect for OpenAi {
    fn encode(&self, target: &Target, prompt: &Prompt) -> String {
        let mut body =
            json!({ "model": target.model, self.limit_field(&target.model): target.max_tokens });
        body["messages"] = messages(prompt).into();
        if !prompt.declared_tools().is_empty() {
            let tools = prompt.declared_tools().iter();
            body["tools"] = tools
                .map(|tool| json!({ "type": "function", "function": tool }))
                .collect();
        }
        if let Some(choice) = prompt.declared_choice() {
            body["tool_choice"] = match choice {
                ToolChoice::Named(name) => {
                    json!({ "type": "function", "function": { "name": name } })
                }
                word => word.describe().into(),
            };
        }
        if let Some(effort) = &self.reasoning.effort {
            body["reasoning_effort"] = effort.as_str().into();
        }
        body.to_string()
    }

    fn decode(&self, body: &str) -> Result<Completion, Fault> {
        let OpenAiBody {
            error,
            choices,
            usage,
            model,
        } = fault::parse(body)?;
        let usage = usage.map(Usage::from);
        let ChatChoice {
            message,
            finish_reason,
            error: choice_error,
        } = choices.into_iter().flatten().next().unwrap_or_default();
        if let Some(error) = error.or(choice_error) {
            return Err(Fault::from_error_object(&error).billed(usage));
        }
        let finish_reason = finish_reason.unwrap_or_default();
        let message = match message {
            Some(message) if finish_reason != "error" => message,
            _ => {
                return Err(
                    Fault::transient("HTTP 200 held no choices with a message").billed(usage)
                );
            }
        };
        let reply = message.into_reply(finish_reason == "length");
        if finish_reason == "content_filter" {
            return Err(
                Fault::permanent("the provider's content filter stopped the reply").billed(usage),
            );
        }
        Ok(Completion {
            reply,
            finish_reason,
            model,
            usage,
        })
    }

    fn adapt(&self, target: &Target, fault: &Fault) -> bool {
        let about_the_name = matches!(fault.status, Some(400 | 422))
            && fault.message.contains("max_completion_tokens");
        if about_the_name {
            self.corrected.borrow_mut().insert(target.model.clone());
        }
        about_the_name
    }

    fn reasoning(&self) -> Option<String> {
        self.reasoning.effort.clone()
    }
}

fn messages(prompt: &Prompt) -> Vec<Value> {
    let mut sent = Vec::from_iter(
        (!is_blank(prompt.system)).then(|| json!({ "role": "system", "content": prompt.system })),
    );
    for message in prompt.messages {
        match message {
            Message::User(text) => sent.push(json!({ "role": "user", "content": text.as_str() })),
            Message::Assistant(reply, _) if reply.calls.is_empty() && is_blank(&reply.text) => {}
            Message::Assistant(reply, outcomes) => {
                sent.push(assistant(reply));
                sent.extend(reply.calls.iter().zip(outcomes).map(|(call, outcome)| {
                    json!({ "role": "tool", "tool_call_id": call.id, "content": outcome.as_seen_by_model() })
                }));
            }
        }
    }
    sent
}

fn assistant(reply: &Reply) -> Value {
    let (extras, call_extras) = match &reply.native {
        Native::OpenAiExtras(message, calls) => (message.clone(), calls.as_slice()),
        _ => Default::default(),
    };
    let mut message = Value::Object(extras);
    message["role"] = "assistant".into();
    message["content"] = Some(reply.text.as_str())
        .filter(|text| !is_blank(text))
        .into();
    let calls = reply.calls.iter().enumerate().map(
        |(
            index,
            AskedCall {
                id,
                name,
                arguments,
            },
        )| {
            let intact = serde_json::from_str::<Map<String, Value>>(arguments).is_ok();
            let mut call = Value::Object(call_extras.get(index).cloned().unwrap_or_default());
            call["id"] = id.as_str().into();
            call["type"] = "function".into();
            call["function"] =
                json!({ "name": name, "arguments": if intact { arguments.clone() } else { Value::from(resendable(arguments)).to_string() } });
            call
        },
    );
    if !reply.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

#[derive(Deserialize)]
struct OpenAiBody {
    error: Option<Value>,
    choices: Option<Vec<ChatChoice>>,
    #[serde(default, deserialize_with = "super::dialect::counts")]
    usage: Option<OpenAiUsage>,
    model: Option<String>,
}

#[derive(Default, Deserialize)]
struct ChatChoice {
    message: Option<ReplyMessage>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct ReplyMessage {
    content: Option<Content>,
    refusal: Option<String>,
    tool_calls: Option<Vec<ChatCall>>,
    #[serde(flatten)]
    extras: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
struct ContentPart {
    text: Option<String>,
}

#[derive(Deserialize)]
struct ChatCall {
    id: Option<String>,
    function: Function,
    #[serde(flatten)]
    extras: Map<String, Value>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Option<Value>,
}

impl ReplyMessage {
    fn into_reply(self, cut_off: bool) -> Reply {
        let kept = |mut extras: Map<String, Value>| {
            extras.retain(|key, value| !value.is_null() && !REPLY_ONLY.contains(&key.as_str()));
            extras
        };
        let text = match self.content {
            Some(Content::Text(text)) if !text.is_empty() => text,
            Some(Content::Parts(parts)) => parts.into_iter().filter_map(|part| part.text).collect(),
            _ => self.refusal.unwrap_or_default(),
        };
        let calls = self.tool_calls.into_iter().flatten().map(
            |ChatCall {
                 id,
                 function,
                 extras,
             }| {
                let arguments = argument_text(function.arguments.as_ref());
                (
                    AskedCall {
                        id: id.unwrap_or_default(),
                        name: function.name,
                        arguments,
                    },
                    kept(extras),
                )
            },
        );
        let (calls, call_extras) = calls.unzip();
        Reply {
            text,
            calls,
            cut_off,
            native: Native::OpenAiExtras(kept(self.extras), call_extras),
        }
    }
}

#[derive(Deserialize)]
struct OpenAiUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl From<OpenAiUsage> for Usage {
    fn from(counts: OpenAiUsage) -> Self {
        let prompt_tokens = counts.prompt_tokens.unwrap_or_default();
        // Some imitators count reasoning in the total alone.
        let beyond_prompt = counts
            .total_tokens
            .unwrap_or_default()
            .saturating_sub(prompt_tokens);
        Self {
            prompt_tokens,
            completion_tokens: counts
                .completion_tokens
                .unwrap_or_default()
                .max(beyond_prompt),
            cached_tokens: counts
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens)
                .unwrap_or_default(),
            reasoning_tokens: counts
                .completion_tokens_details
                .and_then(|details| details.reasoning_tokens)
                .unwrap_or_default(),
            ..Self::default()
        }
    }
}
