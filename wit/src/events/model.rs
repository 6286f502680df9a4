//! Model calls.

use super::Author;

/// The provider of a call that a scripted reply answers.
pub const MOCK_PROVIDER: &str = "mock";
/// The source of a call that an agent program made, or a task's tests.
pub const GATEWAY_SOURCE: &str = "nexus.gateway";

payload! {
    /// Holds only what is new since the conversation's last request, so a journal grows linearly.
    LlmRequest {
        role: String,
        provider: String,
        model: String,
        max_tokens: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
        /// These three are as the role has them. A notice says if the model did not get one.
        #[serde(skip_serializing_if = "Option::is_none")]
        temperature: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        top_p: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        seed: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_choice: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tools: Option<Vec<OfferedTool>>,
        /// How many messages went out, old ones included.
        window: u64,
        messages: Vec<PromptMessage>,
        metadata: Origin,
    }
}

payload! {
    OfferedTool {
        name: String,
        /// The parts of its definition that the user wrote.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        given: Vec<String>,
    }
}

payload! {
    /// The plugin that made a model call, and what for.
    Origin {
        #[serde(rename = "_source")]
        source: String,
        #[serde(rename = "task_kind")]
        task_kind: String,
        /// The router that chose the model, and by which of its rules.
        #[serde(rename = "_routed_by", skip_serializing_if = "String::is_empty")]
        routed_by: String,
        #[serde(rename = "_routed_rule", skip_serializing_if = "String::is_empty")]
        routed_rule: String,
        /// Whether it is one leg of a fan-out, whose calls run only if it is chosen and said again.
        #[serde(rename = "_fanout_leg", skip_serializing_if = "std::ops::Not::not")]
        is_leg: bool,
    }
}

payload! {
    PromptMessage {
        role: Author,
        content: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        given: Option<Vec<String>>,
    }
}

payload! {
    LlmResponse {
        content: String,
        /// As much of its thinking as the model shows.
        #[serde(skip_serializing_if = "String::is_empty")]
        reasoning: String,
        tool_calls: Vec<AskedCall>,
        usage: Usage,
        #[serde(rename = "CostUSD")]
        cost_usd: f64,
        /// Tells a cost of 0 from an unknown one.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_priced: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        priced_by: Option<PriceSource>,
        model: String,
        finish_reason: String,
        metadata: Origin,
    }
}

/// Where a model's prices were found. They may still lack one for some of a call's tokens.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum PriceSource {
    Config,
    /// The built-in table of this name.
    Table(String),
}

impl LlmResponse {
    /// The calls that are to run.
    pub fn due_calls(&self) -> &[AskedCall] {
        if self.metadata.is_leg {
            &[]
        } else {
            &self.tool_calls
        }
    }

    /// The cost in US dollars, if the price is known.
    pub fn cost(&self) -> Option<f64> {
        (self.is_priced || self.cost_usd > 0.0).then_some(self.cost_usd)
    }
}

payload! {
    #[derive(PartialEq)]
    AskedCall {
        #[serde(rename = "ID")]
        id: String,
        name: String,
        /// The arguments as the model wrote them, which may not be JSON.
        arguments: String,
    }
}

payload! {
    /// Prompt tokens include cached ones, and completion tokens include reasoning.
    Usage {
        prompt_tokens: u64,
        completion_tokens: u64,
        total_tokens: u64,
        reasoning_tokens: u64,
        cached_tokens: u64,
        cache_write_tokens: u64,
        /// Those of the cache's writes that last an hour, if the server says.
        #[serde(skip_serializing_if = "Option::is_none")]
        hour_write_tokens: Option<u64>,
    }
}

impl std::ops::AddAssign<&Self> for Usage {
    /// Saturates, because a server may claim any number.
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.prompt_tokens, other.prompt_tokens),
            (&mut self.completion_tokens, other.completion_tokens),
            (&mut self.total_tokens, other.total_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
            (&mut self.cached_tokens, other.cached_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
        let hourly = [self.hour_write_tokens, other.hour_write_tokens];
        self.hour_write_tokens = hourly.into_iter().flatten().reduce(u64::saturating_add);
    }
}

payload! {
    /// One failed attempt at a model call.
    LlmError {
        provider: String,
        model: String,
        attempt: u32,
        error: String,
        retry_in_ms: Option<u64>,
        /// What it used, since some failures are billed.
        usage: Usage,
        #[serde(rename = "CostUSD", skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        priced_by: Option<PriceSource>,
        /// Whether a retry may help, even if the provider's settings allow none.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_transient: bool,
        /// Whether we stopped waiting, so that what it cost is not known.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_abandoned: bool,
        /// The model wrote something that its provider could not take.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_models: bool,
        /// Another attempt was due, and the wait for it would have passed the deadline.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        lacks_time: bool,
    }
}

payload! {
    ProviderFallback {
        role: String,
        failed_provider: String,
        failed_model: String,
        error: String,
        next_provider: String,
        next_model: String,
        attempt: usize,
    }
}

/// Whether a reply that ended for this reason is unfinished, in any vendor's words.
pub fn means_cut_off(finish_reason: &str) -> bool {
    matches!(
        finish_reason.to_ascii_lowercase().as_str(),
        "length"
            | "max_tokens"
            | "max_output_tokens"
            | "max_messages"
            | "model_length"
            | "model_context_window_exceeded"
            | "repetition"
    )
}
