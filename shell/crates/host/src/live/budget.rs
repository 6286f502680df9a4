//! What a run may use up: model calls, tokens and its response.

use nexus_base::{Cause, Failure};
use nexus_contract::events::{Event, FANOUT_PROVIDER, Place};
use nexus_contract::tally::Tally;
use nexus_record::Limits;

const MAX_LISTED_BYTES: usize = 64 << 20;

pub struct Budget {
    limits: Limits,
    model_calls: u64,
    sends: u64,
    listed_bytes: usize,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            model_calls: 0,
            sends: 0,
            listed_bytes: 0,
        }
    }

    pub fn admit_event(
        &mut self,
        tally: &Tally,
        place: Place,
        event: &Event,
    ) -> Result<(), Failure> {
        if let Event::LlmRequest(request) = event
            && request.provider != FANOUT_PROVIDER
        {
            self.limits
                .admit_call(self.model_calls, tally.tokens().sum())?;
            self.model_calls += 1;
        }
        self.listed_bytes += tally.growth(place, event);
        if self.listed_bytes > MAX_LISTED_BYTES {
            return Err(Failure::new(
                Cause::SizeLimit,
                "the response's tool calls reached their limit of 64 MiB",
            ));
        }
        Ok(())
    }

    /// Holds even an engine that announces none of its model calls.
    pub fn admit_send(&mut self, tally: &Tally) -> Result<(), Failure> {
        self.limits.admit_send(self.sends, tally.tokens().sum())?;
        self.sends += 1;
        Ok(())
    }
}
