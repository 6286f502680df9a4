use super::{Gate, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugins::{Boot, Invalid, Plugin};

settings! {
    /// Ends a turn, with no answer, after too many model calls. Subagents' calls count.
    pub struct EndlessLoop {
        max_iterations: Count = Count(25),
        /// Warns once, at this call.
        warning_at: Option<Count>,
        #[serde(skip)]
        calls: u64,
    }
}

impl Plugin for EndlessLoop {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        boot.add_gate(self);
        Ok(())
    }
}

impl Gate for EndlessLoop {
    fn begin_turn(&mut self) {
        self.calls = 0;
    }

    fn before_request(&mut self, context: &mut Context, request: &mut Outgoing) -> Verdict {
        if request.helper {
            return Ok(());
        }
        self.calls += 1;
        let Count(max) = self.max_iterations;
        let left = max
            .checked_sub(self.calls)
            .ok_or_else(|| format!("reached max_iterations ({max})"))?;
        if self.warning_at.is_some_and(|Count(at)| at == self.calls) {
            context.notice(
                "nexus.gate.endless_loop",
                &format!("{left} of {max} iterations remain"),
            );
        }
        Ok(())
    }
}
