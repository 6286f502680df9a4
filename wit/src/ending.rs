//! How a run's last turn ended, and what the whole run cost.

use crate::events::{Event, Halted, Place, Usage, means_cut_off};

#[derive(Clone, Default)]
pub enum Ending {
    #[default]
    Answered,
    /// The token limit ended the answer.
    Truncated,
    Halted(Halted),
}

impl Ending {
    pub(crate) fn observe(&mut self, place: Place, event: &Event) {
        *self = match event {
            Event::TurnStart(_) => Self::Answered,
            Event::LlmResponse(reply)
                if place.depth == 0 && means_cut_off(&reply.finish_reason) =>
            {
                Self::Truncated
            }
            Event::LlmResponse(_) => Self::Answered,
            Event::Halted(halted) => Self::Halted(halted.clone()),
            _ => return,
        };
    }
}

#[derive(Clone, Default)]
pub struct Bill {
    pub usage: Usage,
    known_usd: f64,
    lacks_price: bool,
}

impl Bill {
    pub fn observe(&mut self, event: &Event) {
        let (usage, cost) = match event {
            Event::LlmResponse(reply) => (&reply.usage, reply.cost()),
            Event::LlmError(fault)
                if fault.is_abandoned
                    || fault.usage.prompt_tokens > 0
                    || fault.usage.completion_tokens > 0 =>
            {
                (&fault.usage, fault.cost_usd)
            }
            _ => return,
        };
        self.usage += usage;
        self.known_usd += cost.unwrap_or_default();
        self.lacks_price |= cost.is_none();
    }

    /// Counts a call that never ended, and so was never priced.
    pub fn add_unknown(&mut self) {
        self.lacks_price = true;
    }

    /// The cost, or `None` if any call's price is unknown.
    pub fn cost_usd(&self) -> Option<f64> {
        (!self.lacks_price).then_some(self.known_usd)
    }
}
