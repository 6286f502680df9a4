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

pub struct Leash {
    outer: Option<Rc<Self>>,
    /// Empty allows all.
    tools: Vec<String>,
    budget: Budget,
    pub tokens: Cell<u64>,
    pub calls: Cell<u64>,
}

impl Leash {
    /// Who a halt is by, when a budget has run out.
    pub const BUDGET: &str = "the delegate's budget";
}

impl Context {
    /// Gives the leash too, to read what was used.
    pub fn leashed(self, tools: Vec<String>, budget: Budget) -> (Self, Rc<Leash>) {
        let leash = Rc::new(Leash {
            outer: self.leash,
            tools,
            budget,
            tokens: Cell::new(0),
            calls: Cell::new(0),
        });
        (
            Self {
                leash: Some(Rc::clone(&leash)),
                ..self
            },
            leash,
        )
    }

    fn leashes(&self) -> impl Iterator<Item = &Leash> {
        std::iter::successors(self.leash.as_deref(), |leash| leash.outer.as_deref())
    }

    pub fn allows_tool(&self, name: &str) -> bool {
        self.leashes()
            .all(|Leash { tools, .. }| tools.is_empty() || tools.iter().any(|tool| tool == name))
    }

    pub fn spend_tokens(&self, tokens: u64) {
        self.leashes()
            .for_each(|leash| leash.tokens.update(|spent| spent.saturating_add(tokens)));
    }

    /// Counts all of the calls, or none if they or the tokens so far pass a budget.
    pub fn spend_calls(&self, calls: u64) -> Result<(), Halted> {
        for leash in self.leashes() {
            let reason = match leash.budget {
                Budget {
                    tokens: Some(max), ..
                } if leash.tokens.get() >= max => format!("its {max} tokens are used up"),
                Budget {
                    calls: Some(max), ..
                } if leash.calls.get() + calls > max => format!("it allows {max} tool calls"),
                _ => continue,
            };
            return Err(Halted {
                by: Leash::BUDGET.to_owned(),
                reason,
            });
        }
        self.leashes()
            .for_each(|leash| leash.calls.update(|spent| spent + calls));
        Ok(())
    }
}
