use std::cell::Cell;

use async_trait::async_trait;

use super::{Gate, Gates, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Ends a turn, with no answer, after too many model calls. Subagents' calls count.
    pub struct EndlessLoop {
        max_iterations: Count = Count(25),
        /// Warns once, at this call.
        warning_at: Option<Count>,
        #[serde(skip)]
        calls: Cell<u64>,
    }
}

impl Plugin for EndlessLoop {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        gates.add(boot, self);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Gate for EndlessLoop {
    fn begin_turn(&self) {
        self.calls.set(0);
    }

    async fn before_request(&self, context: &Context, request: &mut Outgoing<'_>) -> Verdict {
        if request.helper {
            return Ok(());
        }
        self.calls
            .update(|calls| calls + u64::from(!request.is_further_leg));
        let Count(max) = self.max_iterations;
        let left = max
            .checked_sub(self.calls.get())
            .ok_or_else(|| format!("reached max_iterations ({max})"))?;
        if self
            .warning_at
            .is_some_and(|Count(at)| at == self.calls.get() && !request.is_further_leg)
        {
            context.notice(
                "nexus.gate.endless_loop",
                &format!("{left} of {max} iterations remain"),
            );
        }
        Ok(())
    }
}
