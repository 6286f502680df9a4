//! The human in the loop. Nobody watches a headless run, so the config scripts the answers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use nexus_contract::duration;
use nexus_contract::events::{Event, HitlRequest, HitlResponse};

use super::Context;

settings! {
    #[derive(Clone)]
    pub struct HumanAnswer {
        pub choice_id: String,
        pub free_text: String,
    }
}

impl HumanAnswer {
    /// A plain string in `hitl_responses` is free text, and its author means the choice of that name.
    pub fn picked(&self) -> &str {
        if self.choice_id.is_empty() {
            self.free_text.trim()
        } else {
            &self.choice_id
        }
    }
}

#[derive(Default)]
pub enum Approvals {
    #[default]
    All,
    None,
    /// Lower-case text to look for, and whether it approves.
    ByRule(Vec<(String, bool)>),
}

#[derive(Default)]
pub struct Human {
    /// The last one repeats.
    pub answers: RefCell<VecDeque<HumanAnswer>>,
    pub away: bool,
    pub approvals: Approvals,
}

impl Human {
    pub fn approves(&self, plan: &str) -> bool {
        match &self.approvals {
            Approvals::All => true,
            Approvals::None => false,
            Approvals::ByRule(rules) => {
                let plan = plan.to_lowercase();
                rules
                    .iter()
                    .find(|(text, _)| plan.contains(text))
                    .is_none_or(|(_, approved)| *approved)
            }
        }
    }

    fn next_answer(&self) -> Option<HumanAnswer> {
        let mut answers = self.answers.borrow_mut();
        if answers.len() > 1 {
            answers.pop_front()
        } else {
            answers.front().cloned()
        }
    }
}

impl Context {
    /// Waits `timeout` for an absent human, and then gives the default choice if there is one.
    pub async fn ask_human(
        &self,
        question: HitlRequest,
        timeout: Option<Duration>,
    ) -> Option<HumanAnswer> {
        let request_id = question.id.clone();
        let default = HumanAnswer {
            choice_id: question.default_choice_id.clone(),
            free_text: String::new(),
        };
        self.emit(Event::HitlRequested(HitlRequest {
            turn_id: self.turn_id.clone(),
            ..question
        }));
        let answer = if self.shared.human.away {
            self.sleep(timeout.map_or(u64::MAX, duration::millis))
                .await
                .ok()?;
            if default.choice_id.is_empty() {
                return None;
            }
            default
        } else {
            self.shared.human.next_answer().unwrap_or(default)
        };
        let HumanAnswer {
            choice_id,
            free_text,
        } = answer.clone();
        self.emit(Event::HitlResponded(HitlResponse {
            request_id,
            choice_id,
            free_text,
        }));
        Some(answer)
    }
}
