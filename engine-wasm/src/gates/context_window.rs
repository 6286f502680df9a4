use async_trait::async_trait;

use super::{Gate, Gates, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Has a summariser shorten a conversation that nears the model's window. With none, or if that is not enough, it ends the turn with no answer.
    pub struct ContextWindow {
        max_context_tokens: Count = Count(100_000),
        /// The share of the window at which it acts, between 0 and 1.
        trigger_ratio: f64 = 0.85,
        chars_per_token: f64 = 4.0,
    }
}

impl Plugin for ContextWindow {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        if self.trigger_ratio <= 0.0 || self.trigger_ratio >= 1.0 {
            return Err(Invalid::new("trigger_ratio", "must be above 0 and below 1"));
        }
        if self.chars_per_token <= 0.0 {
            return Err(Invalid::new("chars_per_token", "must be more than 0"));
        }
        gates.add(boot, self);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Gate for ContextWindow {
    fn max_chars(&self) -> Option<u64> {
        let tokens = self.max_context_tokens.0 as f64 * self.trigger_ratio;
        Some((tokens * self.chars_per_token) as u64)
    }

    async fn before_request(&self, _: &Context, request: &mut Outgoing<'_>) -> Verdict {
        let Count(max) = self.max_context_tokens;
        let estimate = request.size.chars as f64 / self.chars_per_token;
        if request.helper || estimate < max as f64 * self.trigger_ratio {
            return Ok(());
        }
        Err(format!(
            "the conversation holds about {estimate:.0} tokens, too near max_context_tokens ({max})"
        ))
    }
}
