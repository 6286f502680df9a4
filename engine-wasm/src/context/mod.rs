//! What a conversation can reach: its own place in the run, and what all conversations share.

mod delegate_limits;
mod human;
mod journal;
mod slow;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

pub use delegate_limits::{Budget, DelegateLimits};
pub use human::{Approvals, Human, HumanAnswer};
pub use journal::Journal;
use nexus_contract::events::{Author, Event, Halted, Output, Place};
pub use slow::OutOfTime;

use crate::executor::Executor;
use crate::host::{Cause, Failure, Host};
use crate::text::Text;

pub struct Shared {
    pub host: Rc<dyn Host>,
    pub executor: Executor,
    pub human: Human,
    /// Activated skills by name. They join every later system prompt.
    pub skills: RefCell<Vec<(String, Text)>>,
    journal: Rc<Journal>,
    random: RefCell<fastrand::Rng>,
    last_conversation: Cell<u32>,
}

#[derive(Clone)]
pub struct Context {
    pub shared: Rc<Shared>,
    pub place: Place,
    pub turn_id: String,
    /// When a subagent's time is up, in milliseconds since the run began.
    pub cutoff: Option<u64>,
    limits: Option<Rc<DelegateLimits>>,
}

/// Why a conversation ended with no answer.
pub enum Interrupt {
    /// A gate or a cap on calls said so. The run still succeeds.
    Halted(Halted),
    Failed(Failure),
    /// A failure too, unless the caller can shorten what the provider found too long.
    TooLong(String),
    /// The harness has ended the session, for subagents too.
    Ended,
}

impl Interrupt {
    pub fn failed(cause: Cause, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(cause, message))
    }

    pub fn halt(by: &str, reason: impl Into<String>) -> Self {
        Self::Halted(Halted {
            by: by.to_owned(),
            reason: reason.into(),
        })
    }
}

impl fmt::Display for Interrupt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Halted(Halted { by, reason }) => write!(out, "{by}: {reason}"),
            Self::Failed(Failure { message, .. }) | Self::TooLong(message) => {
                out.write_str(message)
            }
            Self::Ended => out.write_str("the session ended"),
        }
    }
}

impl From<Halted> for Interrupt {
    fn from(halted: Halted) -> Self {
        Self::Halted(halted)
    }
}

impl Context {
    /// The context of the main agent's own conversation.
    pub fn main(host: Rc<dyn Host>, journal: Rc<Journal>, session_id: &str, human: Human) -> Self {
        let seed = session_id
            .get(..16)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok())
            .unwrap_or_default();
        let shared = Shared {
            executor: Executor::new(Rc::clone(&host)),
            host,
            human,
            skills: RefCell::default(),
            journal,
            random: fastrand::Rng::with_seed(seed).into(),
            last_conversation: Cell::new(0),
        };
        Self {
            shared: Rc::new(shared),
            place: Place::default(),
            turn_id: String::new(),
            cutoff: None,
            limits: None,
        }
    }

    /// The context of a new conversation, which has the same turn, depth, cutoff and delegate limits.
    pub fn branch(&self) -> Self {
        self.shared.last_conversation.update(|last| last + 1);
        Self {
            place: Place {
                conversation: self.shared.last_conversation.get(),
                ..self.place
            },
            ..self.clone()
        }
    }

    pub fn host(&self) -> &dyn Host {
        &*self.shared.host
    }

    pub fn emit(&self, event: Event) {
        self.shared.journal.emit(self.place, &event);
    }

    /// Tells the journal and the operator of something that does not stop the run.
    pub fn notice(&self, from: &str, message: &str) {
        self.emit(Event::Output(Output {
            content: message.to_owned(),
            role: Author::System,
            turn_id: self.turn_id.clone(),
        }));
        self.host().warn(&format!("{from}: {message}"));
    }

    pub fn new_id(&self, prefix: &str) -> String {
        format!("{prefix}_{:016x}", self.shared.random.borrow_mut().u64(..))
    }

    /// A number in `0.0..1.0`.
    pub fn jitter(&self) -> f64 {
        self.shared.random.borrow_mut().f64()
    }
}
