//! Harbor's Agent Trajectory Interchange Format, as much of it as a run fills.

use jiff::Timestamp;
use nexus_contract::ending::Bill;
use nexus_contract::events::{Image, Part, Usage};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Serialize)]
pub struct Trajectory {
    pub schema_version: &'static str,
    pub session_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trajectory_id: Option<String>,
    pub agent: Agent,
    pub steps: Vec<Step>,
    pub final_metrics: FinalMetrics,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagent_trajectories: Vec<Self>,
}

#[derive(Serialize)]
pub struct Agent {
    pub name: String,
    pub version: String,
    /// Marks a program's trajectory as ours, so that later agents do not see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_definitions: Vec<Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    System,
    User,
    Agent,
}

#[derive(Default, Serialize)]
pub struct Step {
    pub step_id: usize,
    pub timestamp: Timestamp,
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    pub message: Message,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Observation::is_empty")]
    pub observation: Observation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copied_context: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llm_call_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<StepExtra>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepExtra {
    FinishReason(String),
    /// No model saw this step. The value is the kind of event that it tells of.
    Event(&'static str),
}

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
pub enum Message {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ContentPart {
    Text { text: String },
    Image { source: ImageSource },
}

#[derive(PartialEq, Serialize)]
pub struct ImageSource {
    media_type: String,
    path: String,
}

#[derive(Serialize)]
pub struct ToolCall {
    pub tool_call_id: String,
    pub function_name: String,
    pub arguments: Box<RawValue>,
}

#[derive(Default, Serialize)]
pub struct Observation {
    pub results: Vec<ObservationResult>,
}

#[derive(Default, Serialize)]
pub struct ObservationResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_call_id: Option<String>,
    /// The result, or `None` if the run ended first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Message>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagent_trajectory_ref: Vec<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<ResultExtra>,
}

#[derive(Serialize)]
pub struct ResultExtra {
    pub error: String,
}

#[derive(Serialize)]
pub struct Reference {
    pub trajectory_id: String,
}

#[derive(Serialize)]
pub struct Metrics {
    prompt_tokens: u64,
    completion_tokens: u64,
    cached_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_usd: Option<f64>,
    extra: TokenDetails,
}

#[derive(Serialize)]
pub struct FinalMetrics {
    total_prompt_tokens: u64,
    total_completion_tokens: u64,
    total_cached_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_cost_usd: Option<f64>,
    total_steps: usize,
    extra: TokenDetails,
}

#[derive(Serialize)]
struct TokenDetails {
    reasoning_tokens: u64,
    cache_write_tokens: u64,
}

impl Observation {
    fn is_empty(&self) -> bool {
        self.results.is_empty()
    }
}

impl Default for Message {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<Vec<Part>> for Message {
    fn from(parts: Vec<Part>) -> Self {
        if !Part::has_image(&parts) {
            return Self::Text(Part::text_of(&parts));
        }
        let parts = parts.into_iter().map(|part| match part {
            Part::Text(text) => ContentPart::Text { text },
            Part::Image(image) => ContentPart::Image {
                source: ImageSource {
                    media_type: media_type(&image).to_owned(),
                    path: image.url,
                },
            },
        });
        Self::Parts(parts.collect())
    }
}

/// The format needs one even for a URL, where only the name hints at it.
fn media_type(image: &Image) -> &str {
    let name = image.url.split(['?', '#']).next().unwrap_or_default();
    let by_name = || {
        Image::MEDIA_TYPES
            .into_iter()
            .find(|kind| name.ends_with(&kind.replace("image/", ".")))
    };
    image
        .inline()
        .map(|(kind, _)| kind)
        .or_else(by_name)
        .unwrap_or("image/jpeg")
}

impl From<&Usage> for TokenDetails {
    fn from(usage: &Usage) -> Self {
        Self {
            reasoning_tokens: usage.reasoning_tokens,
            cache_write_tokens: usage.cache_write_tokens,
        }
    }
}

impl Metrics {
    pub fn new(usage: &Usage, cost_usd: Option<f64>) -> Self {
        Self {
            prompt_tokens: usage.prompt_tokens,
            completion_tokens: usage.completion_tokens,
            cached_tokens: usage.cached_tokens,
            cost_usd,
            extra: usage.into(),
        }
    }
}

impl FinalMetrics {
    pub fn new(bill: &Bill, total_steps: usize) -> Self {
        Self {
            total_prompt_tokens: bill.usage.prompt_tokens,
            total_completion_tokens: bill.usage.completion_tokens,
            total_cached_tokens: bill.usage.cached_tokens,
            total_cost_usd: bill.cost_usd(),
            total_steps,
            extra: (&bill.usage).into(),
        }
    }
}
