//! Anthropic's Messages API.

use nexus_contract::events::Usage;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::catalog::Catalog;
use super::dialect::{Completion, Dialect, asked_call, is_blank, resendable};
use super::fault::{self, Fault};
use super::roles::Target;
use crate::conversation::{Message, Native, Prompt, Reply, ToolChoice};
use crate::plugin::{Boot, Invalid, Plugin};

const MIN_THINKING_BUDGET: u64 = 1024;
const MAX_CACHE_MARKS: usize = 4;

provider_settings! {
    /// Anthropic's Messages API.
    Anthropic for Anthropic {
        /// Only `api_key` is supported.
        auth_mode: AnthropicAuthMode = AnthropicAuthMode::ApiKey,
        thinking: AnthropicThinking,
        cache: Cache,
        files: AnthropicFiles,
    }
    no_effect {
        auth: Value,
        bedrock: Map<String, Value>,
        vertex: Map<String, Value>,
        project_id: String,
        location: String,
        service_account_json: String,
        service_account_json_env: String,
        structured_outputs: Map<String, Value>,
        citations: Map<String, Value>,
        multimodal: Map<String, Value>,
    }
}

keywords! { enum AnthropicAuthMode { ApiKey, Bedrock, Vertex } }
keywords! { enum Ttl { Minutes = "5m", Hour = "1h" } }

settings! {
    struct AnthropicThinking {
        enabled: bool,
        /// 1024 or more; 0 turns thinking off. If `max_tokens` is no higher, it is added on top.
        budget_tokens: u64 = 8192,
    }
    no_effect { include_thoughts: bool, }
}

settings! {
    struct Cache {
        enabled: bool,
        system: bool = true,
        tools: bool = true,
        /// How many leading user messages to mark. A request carries four marks at most.
        message_prefix: u64,
        ttl: Ttl = Ttl::Minutes,
    }
}

settings! {
    struct AnthropicFiles {
        /// Refused if true.
        enabled: bool,
    }
    no_effect { upload_threshold: u64, cache_uploads: bool, delete_on_shutdown: bool, }
}

impl Plugin for Anthropic {
    type Part = Catalog;

    fn install(self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        match self.auth_mode {
            AnthropicAuthMode::Bedrock => return Err(Invalid::unsupported("auth_mode", "Bedrock")),
            AnthropicAuthMode::Vertex => return Err(Invalid::unsupported("auth_mode", "Vertex")),
            AnthropicAuthMode::ApiKey => {}
        }
        if self.files.enabled {
            return Err(Invalid::unsupported("files.enabled", "uploading files"));
        }
        if self
            .budget()
            .is_some_and(|budget| budget < MIN_THINKING_BUDGET)
        {
            boot.warn(
                "thinking.budget_tokens",
                format!("Anthropic refuses less than {MIN_THINKING_BUDGET}"),
            );
        }
        self.register(boot, catalog);
        Ok(())
    }
}

impl Anthropic {
    fn budget(&self) -> Option<u64> {
        let AnthropicThinking {
            enabled,
            budget_tokens,
            ..
        } = self.thinking;
        (enabled && budget_tokens > 0).then_some(budget_tokens)
    }

    fn mark_for_caching(
        &self,
        system: &mut [Value],
        tools: &mut [Value],
        turns: &mut [(&str, Vec<Value>)],
    ) {
        if !self.cache.enabled {
            return;
        }
        let mut marked = Vec::new();
        if self.cache.system {
            marked.extend(system.last_mut());
        }
        if self.cache.tools {
            marked.extend(tools.last_mut());
        }
        let users = turns
            .iter_mut()
            .filter(|(role, _)| *role == "user")
            .filter_map(|(_, blocks)| blocks.last_mut());
        marked.extend(
            users.take(usize::try_from(self.cache.message_prefix).unwrap_or(MAX_CACHE_MARKS)),
        );
        for block in marked.into_iter().take(MAX_CACHE_MARKS) {
            block["cache_control"] = json!({ "type": "ephemeral", "ttl": self.cache.ttl });
        }
    }
}

impl Dialect for Anthropic {
    fn encode(&self, target: &Target, prompt: &Prompt) -> String {
        let mut system = Vec::from_iter(text_block(prompt.system));
        let mut turns = turns(prompt);
        let mut tools: Vec<_> = prompt.declared_tools().iter()
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters }))
            .collect();
        self.mark_for_caching(&mut system, &mut tools, &mut turns);

        let mut body = json!({ "model": target.model, "max_tokens": target.max_tokens });
        let choice = prompt.declared_choice();
        // The API refuses to think and be forced into a call at once.
        let forced = matches!(choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
        if !forced && let Some(budget) = self.budget() {
            body["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
            if target.max_tokens <= budget {
                body["max_tokens"] = budget.saturating_add(target.max_tokens).into();
            }
        }
        for (key, blocks) in [("system", system), ("tools", tools)] {
            if !blocks.is_empty() {
                body[key] = blocks.into();
            }
        }
        if let Some(choice) = choice {
            body["tool_choice"] = match choice {
                ToolChoice::Auto => json!({ "type": "auto" }),
                ToolChoice::Required => json!({ "type": "any" }),
                ToolChoice::None => json!({ "type": "none" }),
                ToolChoice::Named(name) => json!({ "type": "tool", "name": name }),
            };
        }
        body["messages"] = turns
            .into_iter()
            .map(|(role, content)| json!({ "role": role, "content": content }))
            .collect();
        body.to_string()
    }

    fn decode(&self, body: &str) -> Result<Completion, Fault> {
        let AnthropicBody {
            error,
            content,
            stop_reason,
            usage,
            model,
        } = fault::parse(body)?;
        let usage = usage.map(Usage::from);
        if let Some(error) = error {
            return Err(Fault::from_error_object(&error).billed(usage));
        }
        let (blocks, finish_reason) =
            (content.unwrap_or_default(), stop_reason.unwrap_or_default());
        let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
        let text: String = of_type("text")
            .filter_map(|block| block["text"].as_str())
            .collect();
        let calls = of_type("tool_use")
            .map(|block| asked_call(block, "input"))
            .collect();
        if finish_reason == "refusal" {
            return Err(Fault::permanent(
                "the provider's safety filter stopped the reply (refusal)",
            )
            .billed(usage));
        }
        let cut_off = matches!(
            finish_reason.as_str(),
            "max_tokens" | "model_context_window_exceeded"
        );
        let reply = Reply {
            text,
            calls,
            cut_off,
            native: Native::AnthropicBlocks(blocks),
        };
        Ok(Completion {
            reply,
            finish_reason,
            model,
            usage,
        })
    }

    fn reasoning(&self) -> Option<String> {
        self.budget().map(|budget| format!("{budget} tokens"))
    }

    fn caches_for_an_hour(&self) -> bool {
        self.cache.ttl == Ttl::Hour
    }
}

fn text_block(text: &str) -> Option<Value> {
    (!is_blank(text)).then(|| json!({ "type": "text", "text": text }))
}

fn turns(prompt: &Prompt) -> Vec<(&'static str, Vec<Value>)> {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut add = |role, blocks: Vec<Value>| match turns.last_mut() {
        Some((last, earlier)) if *last == role => earlier.extend(blocks),
        _ if blocks.is_empty() => {}
        _ => turns.push((role, blocks)),
    };
    for message in prompt.messages {
        match message {
            Message::User(text) => add("user", Vec::from_iter(text_block(text.as_str()))),
            Message::Assistant(reply, outcomes) => {
                add("assistant", assistant(reply));
                let results = reply.calls.iter().zip(outcomes).map(|(call, outcome)| {
                    let mut block =
                        json!({ "type": "tool_result", "tool_use_id": portable_id(&call.id) });
                    let content = outcome.as_seen_by_model();
                    if !is_blank(&content) {
                        block["content"] = content.into();
                    }
                    if outcome.error.is_some() {
                        block["is_error"] = true.into();
                    }
                    block
                });
                add("user", results.collect());
            }
        }
    }
    turns
}

fn assistant(reply: &Reply) -> Vec<Value> {
    let mut blocks = match &reply.native {
        Native::AnthropicBlocks(blocks) => blocks.clone(),
        _ => {
            let calls = reply
                .calls
                .iter()
                .map(|call| json!({ "type": "tool_use", "name": call.name }));
            text_block(&reply.text).into_iter().chain(calls).collect()
        }
    };
    blocks.retain(|block| {
        block["type"] != "text" || block["text"].as_str().is_some_and(|text| !is_blank(text))
    });
    for (block, call) in blocks
        .iter_mut()
        .filter(|block| block["type"] == "tool_use")
        .zip(&reply.calls)
    {
        block["id"] = portable_id(&call.id).into();
        block["input"] = resendable(&call.arguments).into();
    }
    blocks
}

/// After a fallback, ids may hold characters that this API refuses.
fn portable_id(id: &str) -> String {
    id.replace(
        |letter: char| !letter.is_ascii_alphanumeric() && letter != '-',
        "_",
    )
}

#[derive(Deserialize)]
struct AnthropicBody {
    error: Option<Value>,
    content: Option<Vec<Value>>,
    stop_reason: Option<String>,
    #[serde(default, deserialize_with = "super::dialect::counts")]
    usage: Option<AnthropicUsage>,
    model: Option<String>,
}

#[derive(Deserialize)]
struct AnthropicUsage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl From<AnthropicUsage> for Usage {
    fn from(counts: AnthropicUsage) -> Self {
        let inputs = [
            counts.input_tokens,
            counts.cache_read_input_tokens,
            counts.cache_creation_input_tokens,
        ];
        Self {
            prompt_tokens: inputs.into_iter().flatten().fold(0, u64::saturating_add),
            completion_tokens: counts.output_tokens.unwrap_or_default(),
            cached_tokens: counts.cache_read_input_tokens.unwrap_or_default(),
            cache_write_tokens: counts.cache_creation_input_tokens.unwrap_or_default(),
            ..Self::default()
        }
    }
}
