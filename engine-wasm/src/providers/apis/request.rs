//! All that goes into one request, and the choices that every API has to make from it.

use nexus_contract::events::Part;
use nexus_contract::replies::Content;
use serde_json::Value;

use super::Cache;
use crate::conversation::{Message, Prompt, ToolChoice};
use crate::providers::effort::Effort;
use crate::providers::families::{Profile, Sampling};
use crate::providers::roles::Target;
use crate::providers::rules::short_hash;
use crate::providers::tools::{Declaration, Offer};

/// The provider's settings that bear on a body.
#[derive(Default)]
pub struct Options {
    pub thinking: Option<Thinking>,
    /// For OpenAI's roles that have no effort of their own. It is sent as written.
    pub effort: Option<String>,
    pub cache: Cache,
    /// The JSON Schema that every reply should fit.
    pub reply_schema: Option<Value>,
}

/// Stands in a profile's refused fields for whatever the API calls the schema.
pub const REPLY_SCHEMA: &str = "reply_schema";

pub const CACHE_KEY: &str = "prompt_cache_key";

pub struct Thinking {
    /// The budget in tokens, if the config gives one.
    pub budget: Option<u64>,
    pub shows_thoughts: bool,
}

impl Thinking {
    /// Claude wants a number, where Gemini can choose its own.
    pub fn claude_budget(&self) -> u64 {
        self.budget.unwrap_or(Effort::Medium.budget())
    }
}

pub struct Request<'a> {
    pub target: &'a Target,
    /// The name that the server knows the model by.
    pub model: &'a str,
    /// Who will write the reply. It is sent back only what it wrote itself.
    pub author: &'a str,
    pub prompt: &'a Prompt<'a>,
    pub offer: &'a Offer,
    pub profile: &'a Profile,
    pub options: &'a Options,
    pub streams: bool,
    /// The reply so far, if it paused.
    pub paused: Option<&'a Content>,
}

pub struct Encoded {
    pub body: Value,
    /// What the config asks for and the model does not get, for the user to hear.
    pub departures: Vec<String>,
    /// A digest of the conversation, if the reply's thinking will be bound to it.
    pub prefix: Option<u64>,
}

/// What an API calls `temperature`, `top_p` and, if it has one, `seed`.
pub struct SamplingFields(pub &'static str, pub &'static str, pub Option<&'static str>);

impl Request<'_> {
    pub fn takes(&self, field: &str) -> bool {
        !self.profile.refused.contains(field)
    }

    pub fn reply_schema(&self) -> Option<&Value> {
        let schema = self.options.reply_schema.as_ref();
        if self.takes(REPLY_SCHEMA) {
            schema
        } else {
            None
        }
    }

    pub fn effort(&self) -> Option<Effort> {
        self.target.reasoning_effort
    }

    pub fn openai_effort(&self) -> Option<&str> {
        let of_role = self.effort().map(Effort::name);
        of_role.or(self.options.effort.as_deref())
    }

    pub fn openai_reasons(&self) -> bool {
        self.openai_effort()
            .map_or(self.profile.reasons_by_default, |effort| effort != "none")
    }

    /// The most tokens in the reply, or `None` if that is left to the server.
    pub fn reply_limit(&self) -> Option<u64> {
        self.profile.reply_limit(self.target)
    }

    /// The tools, each as `declare` spells it, or `None` if there are none.
    pub fn tools(&self, declare: impl Fn(&Declaration) -> Value) -> Option<Vec<Value>> {
        let tools = &self.offer.0;
        (!tools.is_empty()).then(|| tools.iter().map(|tool| declare(tool)).collect())
    }

    /// The choice to send. Naming a tool that is not on offer degrades to requiring any.
    pub fn choice(&self, departures: &mut Vec<String>) -> Option<ToolChoice> {
        if self.offer.0.is_empty() {
            return None;
        }
        Some(match self.prompt.choice? {
            choice if choice.is_forced() && !self.profile.takes_forced_choice => {
                departures
                    .push("it cannot be forced to call a tool, so tool_choice is `auto`".into());
                ToolChoice::Auto
            }
            ToolChoice::Named(name) => match self.offer.find(name) {
                Some(tool) => ToolChoice::Named(tool.name.clone()),
                None => ToolChoice::Required,
            },
            choice => choice.clone(),
        })
    }

    /// Has the server send the requests that open alike to the machine that has their cache.
    pub fn add_cache_key(&self, body: &mut Value) {
        if self.profile.takes_cache_key && self.takes(CACHE_KEY) {
            let opening = match self.prompt.messages.front() {
                Some(Message::User(text)) => short_hash(text.as_str()),
                Some(Message::Illustrated(parts)) => short_hash(&Part::text_of(parts)),
                Some(Message::Assistant(..)) | None => String::new(),
            };
            body[CACHE_KEY] = (short_hash(self.prompt.system) + &opening).into();
        }
    }

    /// Writes the role's sampling settings into `object`. `reasons` is whether the model will.
    pub fn add_sampling(
        &self,
        object: &mut Value,
        fields: SamplingFields,
        reasons: bool,
        departures: &mut Vec<String>,
    ) {
        let (target, rule) = (self.target, self.profile.sampling);
        let obstacle = match rule {
            Sampling::Never => Some(""),
            Sampling::UnlessReasoning | Sampling::EitherUnlessReasoning if reasons => {
                Some(" while it reasons")
            }
            _ => None,
        };
        let has_rival = rule == Sampling::EitherUnlessReasoning && target.temperature.is_some();
        let rivalry = has_rival.then_some(" beside temperature");
        let settings = [
            (
                "temperature",
                target.temperature.map(Value::from),
                Some(fields.0),
                obstacle,
            ),
            (
                "top_p",
                target.top_p.map(Value::from),
                Some(fields.1),
                obstacle.or(rivalry),
            ),
            ("seed", target.seed.map(Value::from), fields.2, None),
        ];
        for (name, value, field, obstacle) in settings {
            let Some(value) = value else { continue };
            match (field, obstacle) {
                (Some(field), None) if self.takes(name) => {
                    object[field] = value;
                    if rule == Sampling::Ignored && name != "seed" {
                        departures.push(format!("it ignores {name}"));
                    }
                }
                (Some(_), when) => {
                    let when = when.unwrap_or_default();
                    departures.push(format!("it refuses {name}{when}, so that is left out"));
                }
                (None, _) => departures.push(format!("its API has no {name}, so that is left out")),
            }
        }
    }
}
