//! Guardrails. A gate overrides the hooks that concern it, and every loop of every agent goes
//! through the same hooks. Conversations overlap, so a hook that waits must not count on the
//! gate's state being the same afterwards.

mod answer_schema;
mod approval_policy;
mod chain;
mod content_safety;
mod context_window;
mod endless_loop;
mod output_length;

mod prompt_injection;
mod rate_limiter;
mod regex;
mod stop_words;
mod token_budget;
mod tool_filter;
mod tool_timeout;

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

pub use answer_schema::AnswerSchema;
pub use approval_policy::ApprovalPolicy;
use async_trait::async_trait;
pub use chain::Gates;
pub use content_safety::ContentSafety;
pub use context_window::ContextWindow;
pub use endless_loop::EndlessLoop;
use nexus_contract::events::LlmResponse;
use nexus_contract::prices::Rates;
pub use output_length::OutputLength;
pub use prompt_injection::PromptInjection;
pub use rate_limiter::RateLimiter;
pub use stop_words::StopWords;
pub use token_budget::TokenBudget;
pub use tool_filter::ToolFilter;
pub use tool_timeout::ToolTimeout;

use crate::context::Context;
use crate::text::{Size, Text};
use crate::tools::Arguments;

/// A gate's answer. `Err` holds the reason for saying no.
pub type Verdict = Result<(), String>;

/// A model call that is about to be made.
pub struct Outgoing<'a> {
    /// The id of the plugin that asks.
    pub source: &'a str,
    /// Planners and gates make helper calls, which are not steps of an agent.
    pub helper: bool,
    /// A fan-out is one step, however many calls follow its first.
    pub is_further_leg: bool,
    pub role: &'a str,
    /// A gate may change it.
    pub model: &'a mut String,
    pub size: Size,
    /// What the providers' settings say that a model costs.
    pub price_of: &'a dyn Fn(&str) -> Option<Rates>,
    /// What a gate puts here is dropped when the call is over, however it ends.
    pub reservations: &'a mut Vec<Rc<dyn Any>>,
}

/// A tool call that is about to run.
pub struct ProposedCall<'a> {
    pub id: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Arguments,
}

#[derive(Clone)]
pub struct TimeLimit {
    pub limit: Duration,
    /// The config key that sets it.
    pub key: String,
}

pub enum Review {
    Pass,
    Block(String),
    /// Asks the model for a better answer, with this prompt.
    Redo(Text),
}

#[async_trait(?Send)]
pub trait Gate {
    fn begin_turn(&self) {}

    /// Sees the user's input, and each task handed to a subagent.
    fn screen_input(&self, _context: &Context, _input: &str) -> Verdict {
        Ok(())
    }

    /// The size at which it would stop a step. A memory is asked to make room before that.
    fn max_chars(&self) -> Option<u64> {
        None
    }

    async fn before_request(&self, _context: &Context, _request: &mut Outgoing<'_>) -> Verdict {
        Ok(())
    }

    /// Sees each response. `asked` is the model that we named. The response may name a dated version of
    /// it. `price` is the provider's.
    fn after_response(
        &self,
        _asked: &str,
        _response: &LlmResponse,
        _price: &dyn Fn() -> Option<Rates>,
    ) {
    }

    /// A tool that is not offered does not run either.
    fn offers(&self, _tool: &str) -> bool {
        true
    }

    async fn before_call(&self, _context: &Context, _call: &ProposedCall<'_>) -> Verdict {
        Ok(())
    }

    fn time_limit(&self, _tool: &str) -> Option<TimeLimit> {
        None
    }

    fn screen_result(&self, _output: &mut Text) -> Verdict {
        Ok(())
    }

    fn review(&self, _context: &Context, _answer: &mut String) -> Review {
        Review::Pass
    }

    fn reviews_last(&self) -> bool {
        false
    }
}

/// The config's own message if it has one, word for word, since cases assert on it.
fn explain(message: &str, facts: &str) -> String {
    if message.is_empty() { facts } else { message }.to_owned()
}
