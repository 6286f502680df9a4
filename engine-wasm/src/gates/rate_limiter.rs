use std::cell::RefCell;
use std::collections::VecDeque;

use async_trait::async_trait;

use super::{Gate, Gates, Outgoing, Verdict};
use crate::config::Count;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Makes model calls wait for room in a sliding window.
    pub struct RateLimiter {
        /// Calls in each window, whatever its length.
        requests_per_minute: Count = Count(60),
        window_seconds: Count = Count(60),
        /// The warning before a wait, with `{seconds}` filled in.
        pause_message: String,
        /// When each of the latest calls began or is due to, in milliseconds.
        #[serde(skip)]
        slots: RefCell<VecDeque<u64>>,
    }
    no_effect { mode: WhenFull, queue: Queue, }
}

keywords! { enum WhenFull { Reject, Queue } }
settings! { struct Queue {} no_effect { max_pending: u64, } }

impl Plugin for RateLimiter {
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        if self.pause_message.is_empty() {
            "the rate limit is reached; waiting {seconds}s".clone_into(&mut self.pause_message);
        }
        gates.add(boot, self);
        Ok(())
    }
}

impl RateLimiter {
    /// Takes the next free slot before any wait, so that overlapping calls get one each.
    fn reserve_slot(&self, now: u64) -> u64 {
        let mut slots = self.slots.borrow_mut();
        let mut slot = now;
        if slots.len() >= self.requests_per_minute.as_usize()
            && let Some(oldest) = slots.pop_front()
        {
            slot = now.max(oldest.saturating_add(self.window_seconds.0.saturating_mul(1000)));
        }
        slots.push_back(slot);
        slot
    }
}

#[async_trait(?Send)]
impl Gate for RateLimiter {
    async fn before_request(&self, context: &Context, _: &mut Outgoing<'_>) -> Verdict {
        let now = context.host().elapsed();
        let wait = self.reserve_slot(now) - now;
        if wait > 0 {
            context.notice(
                "nexus.gate.rate_limiter",
                &self
                    .pause_message
                    .replace("{seconds}", &wait.div_ceil(1000).to_string()),
            );
            context
                .sleep(wait)
                .await
                .map_err(|cause| cause.to_string())?;
        }
        Ok(())
    }
}
