//! What a delegate may use. It also binds every conversation that the delegate starts.

use std::cell::Cell;
use std::rc::Rc;

use nexus_contract::events::Halted;

use super::Context;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
}

pub struct DelegateLimits {
    outer: Option<Rc<Self>>,
    /// The tools that it may use. Empty allows all.
    tools: Vec<String>,
    budget: Budget,
    pub tokens: Cell<u64>,
    pub calls: Cell<u64>,
}

impl DelegateLimits {
    /// Who a halt is by, when a budget has run out.
    pub const BUDGET: &str = "the delegate's budget";
}

impl Context {
    /// Gives the limits too, to read what was used.
    pub fn with_limits(self, tools: Vec<String>, budget: Budget) -> (Self, Rc<DelegateLimits>) {
        let limits = Rc::new(DelegateLimits {
            outer: self.limits,
            tools,
            budget,
            tokens: Cell::new(0),
            calls: Cell::new(0),
        });
        (
            Self {
                limits: Some(Rc::clone(&limits)),
                ..self
            },
            limits,
        )
    }

    fn all_limits(&self) -> impl Iterator<Item = &DelegateLimits> {
        std::iter::successors(self.limits.as_deref(), |limits| limits.outer.as_deref())
    }

    pub fn allows_tool(&self, name: &str) -> bool {
        self.all_limits().all(|DelegateLimits { tools, .. }| {
            tools.is_empty() || tools.iter().any(|tool| tool == name)
        })
    }

    pub fn spend_tokens(&self, tokens: u64) {
        self.all_limits()
            .for_each(|limits| limits.tokens.update(|spent| spent.saturating_add(tokens)));
    }

    /// Counts all of the calls, or none if they or the tokens so far pass a budget.
    pub fn spend_calls(&self, calls: u64) -> Result<(), Halted> {
        for limits in self.all_limits() {
            let reason = match limits.budget {
                Budget {
                    tokens: Some(max), ..
                } if limits.tokens.get() >= max => format!("its {max} tokens are used up"),
                Budget {
                    calls: Some(max), ..
                } if limits.calls.get() + calls > max => format!("it allows {max} tool calls"),
                _ => continue,
            };
            return Err(Halted {
                by: DelegateLimits::BUDGET.to_owned(),
                reason,
            });
        }
        self.all_limits()
            .for_each(|limits| limits.calls.update(|spent| spent + calls));
        Ok(())
    }
}
