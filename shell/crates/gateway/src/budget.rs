//! Holds a client to its calls and its tokens, however many calls it makes at once.

use nexus_base::Failure;
use nexus_record::Limits;

const MAX_IN_FLIGHT: u64 = 64;
/// The longest reply of any model, reasoning included.
const MAX_REPLY_TOKENS: u64 = 1 << 17;

#[derive(Default)]
pub struct Budget {
    limits: Limits,
    steps: u64,
    /// All requests that went out, with the failed ones and the counts of tokens.
    sends: u64,
    tokens: u64,
    largest_call: u64,
    pub in_flight: u64,
    /// The most that the calls in flight can come to use.
    reserved: u64,
}

/// What is set aside for one call.
pub struct Reservation(u64);

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    pub fn left(&self) -> Limits {
        self.limits.less(self.steps, self.tokens)
    }

    /// Gives `None` while the calls in flight may yet use up a limit. So a call is made only if it
    /// would be made after them too.
    pub fn reserve(&mut self, request_bytes: usize) -> Result<Option<Reservation>, Failure> {
        self.limits.admit_call(self.steps, self.tokens)?;
        self.limits.admit_send(self.sends, 0)?;
        let at_worst = self.limits.admit_call(
            self.steps + self.in_flight,
            self.tokens.saturating_add(self.reserved),
        );
        if at_worst.is_err() || self.in_flight == MAX_IN_FLIGHT {
            return Ok(None);
        }
        // A token takes a byte at least, unless the request refers to what the provider has stored.
        let tokens = (request_bytes as u64 + MAX_REPLY_TOKENS).saturating_add(self.largest_call);
        self.reserved = self.reserved.saturating_add(tokens);
        self.in_flight += 1;
        self.sends += 1;
        Ok(Some(Reservation(tokens)))
    }

    /// A request that the provider turned away through its own fault is no step.
    pub fn settle(&mut self, Reservation(reserved): Reservation, is_step: bool, tokens: u64) {
        self.reserved = self.reserved.saturating_sub(reserved);
        self.in_flight -= 1;
        self.steps += u64::from(is_step);
        self.tokens = self.tokens.saturating_add(tokens);
        self.largest_call = self.largest_call.max(tokens);
    }
}
