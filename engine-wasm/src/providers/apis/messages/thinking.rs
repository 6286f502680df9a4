//! Asks Claude to think, in the form that the model takes.

use serde_json::{Value, json};

use crate::providers::apis::{Request, Thinking};
use crate::providers::effort::Effort;
use crate::providers::rules::MIN_THINKING_BUDGET;

pub enum Form {
    Unasked,
    Disabled,
    Budget(u64),
    Adaptive(Option<Effort>),
}

impl Form {
    /// The role's effort wins over the provider's `thinking`.
    pub fn of(request: &Request, departures: &mut Vec<String>) -> Self {
        let profile = request.profile;
        match (request.effort(), &request.options.thinking) {
            (None, None) => Self::Unasked,
            (Some(Effort::None), _) => Self::Disabled,
            (Some(Effort::Minimal), _) if profile.takes_effort => {
                departures.push("it has no effort `minimal`, so `low` is sent".to_owned());
                Self::Adaptive(Some(Effort::Low))
            }
            (Some(effort), _) if profile.takes_effort => Self::Adaptive(Some(effort)),
            (Some(effort), _) => Self::Budget(effort.as_budget(departures)),
            (None, Some(thinking)) if profile.takes_budget => {
                Self::Budget(thinking.claude_budget())
            }
            (None, Some(Thinking { budget, .. })) => {
                departures.extend(budget.map(|_| {
                    "it refuses thinking.budget_tokens, so it thinks adaptively; to say how hard, \
                     give the role a reasoning_effort"
                        .to_owned()
                }));
                Self::Adaptive(None)
            }
        }
    }

    /// Drops the budget. There are times `when` the API refuses a budget, though it would take adaptive
    /// thinking.
    pub fn without_budget(self, when: &str, departures: &mut Vec<String>) -> Self {
        let Self::Budget(_) = self else { return self };
        departures.push(format!("it cannot think {when}, so thinking is off there"));
        Self::Unasked
    }

    /// Makes a budget fit under a limit that the server will not have raised.
    pub fn within(self, limit: u64, departures: &mut Vec<String>) -> Self {
        match self {
            Self::Budget(_) if limit <= MIN_THINKING_BUDGET => {
                self.without_budget("with so little room for its reply", departures)
            }
            Self::Budget(budget) if limit <= budget => {
                departures
                    .push("its thinking budget does not fit, so a lower one is sent".to_owned());
                Self::Budget((limit / 2).max(MIN_THINKING_BUDGET))
            }
            _ => self,
        }
    }

    pub fn is_on(&self) -> bool {
        matches!(self, Self::Budget(_) | Self::Adaptive(_))
    }

    pub fn write(&self, body: &mut Value, max_tokens: u64) {
        match *self {
            Self::Unasked => {}
            Self::Disabled => body["thinking"] = json!({ "type": "disabled" }),
            Self::Budget(budget) => {
                body["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
                if max_tokens <= budget {
                    body["max_tokens"] = budget.saturating_add(max_tokens).into();
                }
            }
            Self::Adaptive(effort) => {
                body["thinking"] = json!({ "type": "adaptive" });
                if let Some(effort) = effort {
                    body["output_config"] = json!({ "effort": effort });
                }
            }
        }
    }
}
