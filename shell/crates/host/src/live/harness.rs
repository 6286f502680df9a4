//! The effects that ask the harness of a session.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nexus_base::{Cause, Failure, SlowEffect};
use nexus_record::effects::harness::{Ask, Hear, Reply};
use nexus_record::effects::waiting::PendingId;

use super::capabilities::{Capabilities, Perform};
use crate::harness::{Harness, Ticket};

/// Enough for 64 workers, each with a subagent's calls of its own.
const MAX_OPEN: usize = 4096;

struct Question {
    harness: Harness,
    ticket: Ticket,
}

impl SlowEffect for Question {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        vec![rustix::stdio::stdin()]
    }

    fn time_left(&self) -> Duration {
        self.harness.link().time_left(&self.ticket)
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
    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        let Some(harness) = run.harness.clone() else {
            let cause = "this run was a session, and needs its harness; use `nexus eval session`";
            return Err(Failure::new(Cause::Request, cause));
        };
        match self {
            Self::Call { name, arguments } => {
                run.reporter.scrub(name);
                *arguments = run
                    .reporter
                    .secrets
                    .scrub_json(arguments)
                    .unwrap_or_else(|| std::mem::take(arguments));
            }
            Self::Answer(answer) => run.reporter.scrub(answer),
        }
        run.waiting.begin(MAX_OPEN, "calls to the harness", || {
            let ticket = harness.link().ask(self)?;
            Ok(Question { harness, ticket })
        })
    }
}

impl Perform for Hear {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Reply, Failure> {
        let question = run.waiting.take::<Question>(self.asked)?;
        question.harness.link().reply(&question.ticket)
    }
}
