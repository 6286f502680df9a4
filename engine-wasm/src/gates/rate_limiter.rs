use std::collections::VecDeque;

use super::{Gate, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugins::{Boot, Invalid, Plugin};

settings! {
    /// Makes model calls wait for room in a sliding window.
    pub struct RateLimiter {
        /// Calls in each window, whatever its length.
        requests_per_minute: Count = Count(60),
        window_seconds: Count = Count(60),
        /// The warning before a wait, with `{seconds}` filled in.
        pause_message: String,
        /// When each call in the window began, in milliseconds.
        #[serde(skip)]
        recent: VecDeque<u64>,
    }
    no_effect { mode: Mode, queue: Queue, }
}

keywords! { enum Mode { Reject, Queue } }
settings! { struct Queue {} no_effect { max_pending: u64, } }

impl Plugin for RateLimiter {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        if self.pause_message.is_empty() {
            "the rate limit is reached; waiting {seconds}s".clone_into(&mut self.pause_message);
        }
        boot.add_gate(self);
        Ok(())
    }
}

impl Gate for RateLimiter {
    fn before_request(&mut self, context: &mut Context, _: &mut Outgoing) -> Verdict {
        let mut now = context.host.elapsed();
        if self.recent.len() >= self.requests_per_minute.as_usize()
            && let Some(oldest) = self.recent.pop_front()
            && let Some(wait @ 1..) = oldest
                .saturating_add(self.window_seconds.0.saturating_mul(1000))
                .checked_sub(now)
        {
            context.notice(
                "nexus.gate.rate_limiter",
                &self
                    .pause_message
                    .replace("{seconds}", &wait.div_ceil(1000).to_string()),
            );
            context.host.sleep(wait);
            now += wait;
        }
        self.recent.push_back(now);
        Ok(())
    }
}
