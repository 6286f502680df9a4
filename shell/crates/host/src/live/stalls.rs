//! How much of a run's time its providers wasted.

use std::collections::BTreeMap;
use std::time::Duration;

use nexus_contract::events::{Event, Place};

/// Times count from the start of the journal.
#[derive(Default)]
pub struct Stalls {
    /// By conversation, when its current attempt began.
    attempts: BTreeMap<u32, Duration>,
    lost: Duration,
    /// Calls overlap, and no moment counts twice.
    counted_until: Duration,
    pub has_reply: bool,
    /// The last failure was final only because the deadline was near.
    pub lacked_time: bool,
}

impl Stalls {
    pub fn observe(&mut self, place: Place, at: Duration, event: &Event) {
        match event {
            Event::LlmRequest(_) => drop(self.attempts.insert(place.conversation, at)),
            Event::LlmResponse(_) => {
                self.attempts.insert(place.conversation, at);
                self.has_reply = true;
            }
            Event::LlmError(fault) => {
                let wait = Duration::from_millis(fault.retry_in_ms.unwrap_or_default());
                let next = at.saturating_add(wait);
                let began = self.attempts.insert(place.conversation, next).unwrap_or(at);
                self.lacked_time = fault.lacks_time;
                if fault.is_transient && !fault.is_models {
                    self.count(began, next);
                }
            }
            _ => {}
        }
    }

    /// The time that went on failed attempts, on waiting to retry, and on this last `silence`.
    pub fn lost_by(&mut self, end: Duration, silence: Duration) -> Duration {
        self.count(end.saturating_sub(silence), end);
        self.lost
    }

    fn count(&mut self, from: Duration, to: Duration) {
        self.lost = self
            .lost
            .saturating_add(to.saturating_sub(from.max(self.counted_until)));
        self.counted_until = self.counted_until.max(to);
    }
}
