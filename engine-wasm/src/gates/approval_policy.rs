use async_trait::async_trait;
use nexus_contract::events::{AnswerMode, Choice, HitlRequest};
use serde_json::{Map, Value, json};

use super::{Gate, Gates, Outgoing, ProposedCall, Verdict};
use crate::config::Span;
use crate::context::Context;
use crate::glob;
use crate::plugin::{Boot, Invalid, Plugin};

/// A rule reaches model calls only if it names one of these, so that a catch-all means "every tool".
const REQUEST_PATHS: [&str; 3] = ["action_kind", "model", "role"];

settings! {
    /// Asks the scripted human before matching actions. With no answer and no default, it allows.
    pub struct ApprovalPolicy {
        /// The first that matches applies.
        rules: Vec<Rule>,
    }
}

settings! {
    struct Rule {
        /// Paths such as `tool` or `args.command`, and the value or wildcard that each must match.
        r#match: Map<String, Value>,
        mode: Mode = Mode::Choices,
        /// `allow` and `reject` if empty.
        choices: Vec<Offered>,
        default_choice: String,
        /// Paths such as `{{.args.command}}` are filled in.
        prompt: String,
        /// How long to wait when `hitl_auto_respond` is false.
        timeout: Option<Span>,
        #[serde(skip)]
        conditions: Vec<(String, Expected)>,
    }
    no_effect { prompt_synthesizer: String, }
}

shapes! { enum Offered { Text(String), Map(Described) } }
keywords! { enum Mode { FreeText, Choices, Both } }
keywords! { enum ChoiceKind { Allow, Reject, Edit, Custom } }

settings! {
    struct Described {
        id: String,
        label: String,
        kind: Option<ChoiceKind>,
    }
}

enum Expected {
    Like(::glob::Pattern),
    Printed(String),
}

impl Plugin for ApprovalPolicy {
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        for (index, rule) in self.rules.iter_mut().enumerate() {
            for (path, value) in &rule.r#match {
                let key = format!("rules[{index}].match.{path}");
                let expected = match value {
                    Value::String(pattern) => Expected::Like(
                        glob::wildcard(pattern).map_err(|error| Invalid::new(&key, error))?,
                    ),
                    Value::Array(_) | Value::Object(_) => {
                        return Err(Invalid::new(
                            key,
                            "must be a single value; spell a nested path as in args.command",
                        ));
                    }
                    scalar => Expected::Printed(scalar.to_string()),
                };
                rule.conditions.push((path.clone(), expected));
            }
            if rule.choices.is_empty() && rule.mode != Mode::FreeText {
                rule.choices = ["allow", "reject"]
                    .map(|id| Offered::Text(id.to_owned()))
                    .into();
            }
        }
        gates.add(boot, self);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Gate for ApprovalPolicy {
    async fn before_request(&self, context: &Context, request: &mut Outgoing<'_>) -> Verdict {
        if request.helper {
            return Ok(());
        }
        let action =
            json!({ "action_kind": "llm.request", "model": request.model, "role": request.role });
        let rules = self.rules.iter().filter(|rule| {
            REQUEST_PATHS
                .iter()
                .any(|path| rule.r#match.contains_key(*path))
        });
        apply_first(rules, context, &action).await
    }

    async fn before_call(&self, context: &Context, call: &ProposedCall<'_>) -> Verdict {
        let action = json!({ "action_kind": "tool.invoke", "tool": call.tool, "args": call.arguments.0, "id": call.id, "turn_id": context.turn_id });
        apply_first(self.rules.iter(), context, &action).await
    }
}

async fn apply_first(
    mut rules: impl Iterator<Item = &Rule>,
    context: &Context,
    action: &Value,
) -> Verdict {
    match rules.find(|rule| rule.covers(action)) {
        Some(rule) => rule.consult(context, action).await,
        None => Ok(()),
    }
}

impl Rule {
    fn covers(&self, action: &Value) -> bool {
        self.conditions
            .iter()
            .all(|(path, expected)| match (expected, lookup(action, path)) {
                (Expected::Like(wildcard), Some(Value::String(actual))) => wildcard.matches(actual),
                (Expected::Printed(expected), Some(actual)) => printed(actual) == *expected,
                _ => false,
            })
    }

    async fn consult(&self, context: &Context, action: &Value) -> Verdict {
        let question = HitlRequest {
            id: context.new_id("approval"),
            requester_plugin: "nexus.gate.approval_policy".to_owned(),
            action_kind: printed(&action["action_kind"]),
            prompt: fill(
                if self.prompt.is_empty() {
                    "Approve this {{.action_kind}}?"
                } else {
                    &self.prompt
                },
                action,
            ),
            mode: match self.mode {
                Mode::FreeText => AnswerMode::FreeText,
                Mode::Choices => AnswerMode::Choices,
                Mode::Both => AnswerMode::Both,
            },
            choices: self.choices.iter().map(Offered::choice).collect(),
            default_choice_id: self.default_choice.clone(),
            ..HitlRequest::default()
        };
        let timeout = self
            .timeout
            .map(|Span(timeout)| timeout)
            .filter(|timeout| !timeout.is_zero());
        let answer = context
            .ask_human(question, timeout)
            .await
            .ok_or("nobody approved it in time")?;
        let picked = answer.picked();
        let kind = self.choices.iter().find_map(|offered| match offered {
            Offered::Map(described) if described.id == picked => described.kind,
            _ => None,
        });
        if kind.map_or(picked.eq_ignore_ascii_case("reject"), |kind| {
            kind == ChoiceKind::Reject
        }) {
            return Err(format!("rejected by the approver ({picked})"));
        }
        Ok(())
    }
}

impl Offered {
    fn choice(&self) -> Choice {
        let (id, label) = match self {
            Self::Map(Described { id, label, .. }) if !label.is_empty() => (id, label),
            Self::Map(Described { id, .. }) | Self::Text(id) => (id, id),
        };
        Choice {
            id: id.clone(),
            label: label.clone(),
        }
    }
}

fn lookup<'a>(action: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.')
        .try_fold(action, |value, key| value.get(key))
}

fn printed(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// The part of Go's templates that prompts use. Any other action stays as written.
fn fill(template: &str, action: &Value) -> String {
    let mut pieces = template.split("{{");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let filled = piece.split_once("}}").and_then(|(path, rest)| {
            Some(printed(lookup(action, path.trim().strip_prefix('.')?)?) + rest)
        });
        text + &filled.unwrap_or_else(|| format!("{{{{{piece}"))
    })
}
