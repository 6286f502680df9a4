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
        /// When each of the latest calls began, in milliseconds.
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
    /// Takes a slot, or says when the next is free. A call that gives up waiting holds none.
    fn take_slot(&self, now: u64) -> Result<(), u64> {
        let mut slots = self.slots.borrow_mut();
        if slots.len() >= self.requests_per_minute.as_usize() {
            let free_at = slots[0].saturating_add(self.window_seconds.0.saturating_mul(1000));
            if free_at > now {
                return Err(free_at);
            }
            slots.pop_front();
        }
        slots.push_back(now);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Gate for RateLimiter {
    async fn before_request(&self, context: &Context, _: &mut Outgoing<'_>) -> Verdict {
        let mut now = context.host().elapsed();
        while let Err(free_at) = self.take_slot(now) {
            let wait = free_at - now;
            let seconds = wait.div_ceil(1000).to_string();
            let message = self.pause_message.replace("{seconds}", &seconds);
            context.notice("nexus.gate.rate_limiter", &message);
            context
                .sleep(wait)
                .await
                .map_err(|cause| cause.to_string())?;
            now = free_at;
        }
        Ok(())
    }
}
