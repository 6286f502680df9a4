//! What a run may use up: model calls, tokens, its journal and its response.

use nexus_base::{Cause, Failure};
use nexus_contract::events::{Event, FANOUT_PROVIDER, Place};
use nexus_contract::tally::{Tally, Tokens};
use nexus_record::Limits;
use nexus_record::journal::Writer;

/// Requests that may go out for each allowed model call, on average, retries included.
const SENDS_PER_STEP: u64 = 10;
const MAX_JOURNAL_BYTES: usize = 1 << 30;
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
            self.admit_step(self.model_calls, tally.tokens())?;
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
        self.admit_step(self.sends / SENDS_PER_STEP, tally.tokens())?;
        self.sends += 1;
        Ok(())
    }

    fn admit_step(&self, taken: u64, spent: Tokens) -> Result<(), Failure> {
        let Limits {
            max_steps,
            max_tokens,
            ..
        } = self.limits;
        if taken >= max_steps {
            return Err(Failure::new(
                Cause::StepLimit,
                format!("the step limit of {max_steps} model calls ran out; raise --max-steps"),
            ));
        }
        let spent = spent.input.saturating_add(spent.output);
        match max_tokens {
            Some(max) if spent >= max => Err(Failure::new(
                Cause::TokenLimit,
                format!("the run used {spent} tokens, and the limit is {max}; raise --max-tokens"),
            )),
            _ => Ok(()),
        }
    }
}

pub fn admit_line(journal: &Writer, payload: &str) -> Result<(), Failure> {
    if journal.bytes() + payload.len() > MAX_JOURNAL_BYTES {
        return Err(Failure::new(
            Cause::SizeLimit,
            "the journal reached its limit of 1 GiB",
        ));
    }
    Ok(())
}
