//! The harness at the other end of a session, which answers tools and plays the user.

mod link;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::link::{Link, Ticket};
use super::waiting::SlowEffect;
use super::{Capabilities, Perform};
use crate::effects::harness::{Ask, Hear, Reply};
use crate::effects::waiting::PendingId;
use crate::failure::{Cause, Failure};

/// Enough for 64 workers, each with a subagent's calls of its own.
const MAX_OPEN: usize = 4096;

#[derive(Clone, Default)]
pub struct Harness(Arc<Mutex<Link>>);

impl Harness {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Question {
    harness: Harness,
    ticket: Ticket,
}

impl SlowEffect for Question {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        vec![rustix::stdio::stdin()]
    }

    fn time_left(&self) -> Duration {
        self.harness.link().patience(&self.ticket)
    }

    fn advance(&mut self) -> bool {
        self.harness.link().advance(&self.ticket)
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.harness.link().abandon(&self.ticket);
    }
}

impl Perform for Ask {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        let Some(harness) = capabilities.harness.clone() else {
            let cause = "this run was a session, and needs its harness; use `nexus eval session`";
            return Err(Failure::new(Cause::Request, cause));
        };
        match self {
            Self::Call { name, arguments } => {
                capabilities.reporter.scrub(name);
                *arguments = capabilities
                    .reporter
                    .secrets
                    .scrub_json(arguments)
                    .unwrap_or_else(|| std::mem::take(arguments));
            }
            Self::Answer(answer) => capabilities.reporter.scrub(answer),
        }
        capabilities
            .waiting
            .begin(MAX_OPEN, "calls to the harness", || {
                let ticket = harness.link().ask(self)?;
                Ok(Question { harness, ticket })
            })
    }
}

impl Perform for Hear {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Reply, Failure> {
        let question = capabilities.waiting.take::<Question>(self.asked)?;
        question.harness.link().reply(&question.ticket)
    }
}
