//! The human in the loop. Nobody watches a headless run, so the config scripts the answers.

use std::collections::VecDeque;
use std::time::Duration;

use nexus_contract::duration;
use serde::{Deserialize, Serialize};

use crate::context::Context;

settings! {
    #[derive(Clone)]
    pub struct Answer {
        pub choice_id: String,
        pub free_text: String,
    }
}

keywords! { pub enum Mode { FreeText, Choices, Both } }

#[derive(Deserialize, Serialize)]
pub struct Choice {
    pub id: String,
    pub label: String,
}

#[derive(Serialize)]
pub struct Question<'a> {
    pub id: String,
    pub requester_plugin: &'a str,
    pub action_kind: &'a str,
    pub prompt: &'a str,
    pub mode: Mode,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub choices: &'a [Choice],
    #[serde(skip_serializing_if = "str::is_empty")]
    pub default_choice_id: &'a str,
    /// How long to wait for an absent human.
    #[serde(skip)]
    pub patience: Option<Duration>,
}

pub enum Approvals {
    Always(bool),
    /// Lower-case text to look for, and whether it approves.
    ByRule(Vec<(String, bool)>),
}

pub struct Human {
    pub(super) answers: VecDeque<Answer>,
    pub(super) away: bool,
    pub(super) approvals: Approvals,
}

impl Default for Human {
    fn default() -> Self {
        Self {
            answers: VecDeque::new(),
            away: false,
            approvals: Approvals::Always(true),
        }
    }
}

impl Human {
    pub fn approves(&self, plan: &str) -> bool {
        match &self.approvals {
            Approvals::Always(approved) => *approved,
            Approvals::ByRule(rules) => {
                let plan = plan.to_lowercase();
                rules
                    .iter()
                    .find(|(text, _)| plan.contains(text))
                    .is_none_or(|(_, approved)| *approved)
            }
        }
    }

    fn next_answer(&mut self) -> Option<Answer> {
        if self.answers.len() > 1 {
            self.answers.pop_front()
        } else {
            self.answers.front().cloned()
        }
    }
}

impl Question<'_> {
    /// Gives `None` if nobody answered in time and there is no default.
    pub fn ask(&self, context: &mut Context) -> Option<Answer> {
        #[derive(Serialize)]
        struct Requested<'a> {
            #[serde(flatten)]
            question: &'a Question<'a>,
            turn_id: &'a str,
        }
        #[derive(Serialize)]
        struct Responded<'a> {
            request_id: &'a str,
            #[serde(skip_serializing_if = "str::is_empty")]
            choice_id: &'a str,
            #[serde(skip_serializing_if = "str::is_empty")]
            free_text: &'a str,
        }

        context.emit_as(
            "hitl.requested",
            &Requested {
                question: self,
                turn_id: &context.turn_id,
            },
        );
        let default = Answer {
            choice_id: self.default_choice_id.to_owned(),
            free_text: String::new(),
        };
        let answer = if context.human.away {
            context
                .host
                .sleep(self.patience.map_or(u64::MAX, duration::millis));
            Some(default).filter(|default| !default.choice_id.is_empty())?
        } else {
            context.human.next_answer().unwrap_or(default)
        };
        let Answer {
            choice_id,
            free_text,
        } = &answer;
        context.emit_as(
            "hitl.responded",
            &Responded {
                request_id: &self.id,
                choice_id,
                free_text,
            },
        );
        Some(answer)
    }
}
