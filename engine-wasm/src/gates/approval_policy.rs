use serde_json::{Map, Value, json};

use super::patterns::Wildcard;
use super::{Call, Gate, Outgoing, Verdict};
use crate::config::Span;
use crate::context::Context;
use crate::plugins::{Boot, Choice, Invalid, Mode, Plugin, Question};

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
keywords! { enum Kind { Allow, Reject, Edit, Custom } }

settings! {
    struct Described {
        id: String,
        label: String,
        kind: Option<Kind>,
    }
}

enum Expected {
    Like(Wildcard),
    Printed(String),
}

impl Plugin for ApprovalPolicy {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        for (index, rule) in self.rules.iter_mut().enumerate() {
            for (path, value) in &rule.r#match {
                let key = format!("rules[{index}].match.{path}");
                let expected = match value {
                    Value::String(pattern) => Expected::Like(Wildcard::new(&key, pattern)?),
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
        boot.add_gate(self);
        Ok(())
    }
}

impl Gate for ApprovalPolicy {
    fn before_request(&mut self, context: &mut Context, request: &mut Outgoing) -> Verdict {
        let action =
            json!({ "action_kind": "llm.request", "model": request.model, "role": request.role });
        let mut rules = self.rules.iter().filter(|rule| {
            REQUEST_PATHS
                .iter()
                .any(|path| rule.r#match.contains_key(*path))
        });
        rules
            .find(|rule| !request.helper && rule.covers(&action))
            .map_or(Ok(()), |rule| rule.consult(context, &action))
    }

    fn before_call(
        &self,
        context: &mut Context,
        &Call {
            id,
            tool,
            arguments,
        }: &Call,
    ) -> Verdict {
        let action = json!({ "action_kind": "tool.invoke", "tool": tool, "args": arguments.0, "id": id, "turn_id": context.turn_id });
        self.rules
            .iter()
            .find(|rule| rule.covers(&action))
            .map_or(Ok(()), |rule| rule.consult(context, &action))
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

    fn consult(&self, context: &mut Context, action: &Value) -> Verdict {
        let choices: Vec<_> = self.choices.iter().map(Offered::choice).collect();
        let question = Question {
            id: context.new_id("approval"),
            requester_plugin: "nexus.gate.approval_policy",
            action_kind: action["action_kind"].as_str().unwrap_or_default(),
            prompt: &fill(
                if self.prompt.is_empty() {
                    "Approve this {{.action_kind}}?"
                } else {
                    &self.prompt
                },
                action,
            ),
            mode: self.mode,
            choices: &choices,
            default_choice_id: &self.default_choice,
            patience: self
                .timeout
                .map(|Span(timeout)| timeout)
                .filter(|timeout| !timeout.is_zero()),
        };
        let answer = question.ask(context).ok_or("nobody approved it in time")?;
        // A plain string in `hitl_responses` is free text, and its author means the choice of that name.
        let picked = if answer.choice_id.is_empty() {
            answer.free_text.trim()
        } else {
            &answer.choice_id
        };
        let kind = self.choices.iter().find_map(|offered| match offered {
            Offered::Map(described) if described.id == picked => described.kind,
            _ => None,
        });
        if kind.map_or(picked.eq_ignore_ascii_case("reject"), |kind| {
            kind == Kind::Reject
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
