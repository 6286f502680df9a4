use async_trait::async_trait;

use super::{Gate, Gates, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Ends a turn, with no answer, when the conversation nears the model's window.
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
