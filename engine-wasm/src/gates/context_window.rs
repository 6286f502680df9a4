use super::{Gate, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugins::{Boot, Invalid, Plugin};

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
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        if self.trigger_ratio <= 0.0 || self.trigger_ratio >= 1.0 {
            return Err(Invalid::new("trigger_ratio", "must be above 0 and below 1"));
        }
        if self.chars_per_token <= 0.0 {
            return Err(Invalid::new("chars_per_token", "must be more than 0"));
        }
        boot.add_gate(self);
        Ok(())
    }
}

impl Gate for ContextWindow {
    fn before_request(&mut self, _: &mut Context, request: &mut Outgoing) -> Verdict {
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
