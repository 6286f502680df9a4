//! Why a call failed, as far as its reply tells, and how much time failures and silence took.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nexus_base::{Cause, Failure};
use nexus_contract::events::Usage;
use nexus_contract::replies::{ErrorClass, Reply, ServerError, quote};
use nexus_net::HttpError;
use nexus_record::effects::http::HttpReply;

use crate::api::read_reply;
use crate::models::Outgoing;

/// A longer pause after a failure is taken for the client's own work.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 4;

#[derive(Clone)]
pub struct Fault {
    pub failure: Failure,
    /// What it used, since some failures are billed.
    pub usage: Option<Usage>,
    /// Whether the model may have begun to answer.
    pub had_begun: bool,
}

/// Tells a reply from a fault. `has_streamed` is whether any event came.
pub fn read(
    call: &Outgoing,
    result: &Result<HttpReply, HttpError>,
    has_streamed: bool,
) -> Result<Reply, Fault> {
    let fault = |cause, message: &str, usage, had_begun| Fault {
        failure: Failure::new(cause, format!("{}: {message}", call.model.name)),
        usage,
        had_begun,
    };
    let (status, body) = match result {
        Ok(HttpReply { status, body, .. }) => (*status, body),
        Err(HttpError::Host(failure)) => {
            return Err(Fault {
                failure: failure.clone(),
                usage: None,
                had_begun: has_streamed,
            });
        }
        Err(HttpError::Transport(broken)) => {
            let usage = broken
                .billed
                .as_ref()
                .and_then(|it| read_reply(call.api, it).ok()?.usage);
            let cause = if broken.retryable {
                Cause::ProviderOutage
            } else {
                Cause::ProviderRefusal
            };
            return Err(fault(cause, &broken.message, usage, has_streamed));
        }
    };
    if !(200..300).contains(&status) {
        let error = ServerError::of_status(status, body);
        // A 400 may be for a spending cap or a missing model too. The inquiry tells.
        let cause = error.class.map(cause_of).unwrap_or(match status {
            408 | 500.. => Cause::ProviderOutage,
            _ => Cause::ProviderRefusal,
        });
        return Err(fault(cause, &error.message, None, false));
    }
    let unreadable = || format!("HTTP 200 was not a model's reply: {}", quote(body));
    let reply = read_reply(call.api, body)
        .map_err(|_| fault(Cause::ProviderOutage, &unreadable(), None, true))?;
    let (cause, message) = match (&reply.error, &reply.block_reason) {
        (Some(error), _) => {
            let error = ServerError::in_success(error);
            (
                error.class.map_or(Cause::ProviderOutage, cause_of),
                error.message,
            )
        }
        _ if reply.content.is_some() => return Ok(reply),
        (_, Some(reason)) => (
            Cause::PolicyBlock,
            format!("the provider blocked the prompt ({reason})"),
        ),
        _ => (Cause::ProviderOutage, unreadable()),
    };
    Err(fault(cause, &message, reply.usage, true))
}

fn cause_of(class: ErrorClass) -> Cause {
    match class {
        ErrorClass::ContextOverflow => Cause::ContextOverflow,
        ErrorClass::PolicyBlock => Cause::PolicyBlock,
        ErrorClass::ModelsMistake => Cause::AgentError,
        ErrorClass::Credit => Cause::ProviderCredit,
        ErrorClass::Key => Cause::ProviderKey,
        ErrorClass::RateLimit => Cause::RateLimit,
    }
}

/// A call that may have failed through its provider.
pub struct Suspect {
    pub call: Outgoing,
    pub failure: Failure,
    pub took: Duration,
}

#[derive(Default)]
pub struct Faults {
    /// By a number for each call in flight, when its provider last sent anything.
    pub last_heard: BTreeMap<u64, (Instant, Outgoing)>,
    /// The last call that was answered, without its body.
    pub answered: Option<Outgoing>,
    /// How the last call to end failed, if it did.
    pub last: Option<Failure>,
    /// The last few that have not been answered since, the latest last.
    pub suspects: Vec<Suspect>,
    pub begun: u64,
    pub answered_at: Option<Instant>,
    failed_at: Option<Instant>,
    lost: Duration,
    /// Calls overlap, and no moment counts twice.
    counted_until: Option<Instant>,
}

impl Faults {
    /// Gives the call its number.
    pub fn begin(&mut self, call: &Outgoing) -> u64 {
        self.end_wait();
        self.begun += 1;
        self.last_heard
            .insert(self.begun, (Instant::now(), call.without_body()));
        self.begun
    }

    /// Counts the wait since the last failure.
    fn end_wait(&mut self) {
        if let Some(failed_at) = self.failed_at.take() {
            self.count(failed_at, Instant::now().min(failed_at + MAX_RETRY_WAIT));
        }
    }

    /// Whether the same request has failed through its provider.
    pub fn is_retry(&self, call: &Outgoing) -> bool {
        self.suspects.iter().any(|it| it.call.is_same(call))
    }

    pub fn note_answer(&mut self, call: &Outgoing) {
        self.suspects.retain(|it| !it.call.is_same(call));
        (self.answered, self.last) = (Some(call.without_body()), None);
        self.answered_at = Some(Instant::now());
    }

    pub fn note_failure(&mut self, call: Outgoing, failure: Failure, began: Instant) {
        self.suspects.retain(|it| !it.call.is_same(&call));
        self.last = Some(failure.clone());
        if failure.cause.is_providers() {
            let now = Instant::now();
            self.count(began, now);
            self.failed_at = Some(now);
            if self.suspects.len() == MAX_SUSPECTS {
                self.suspects.remove(0);
            }
            self.suspects.push(Suspect {
                call,
                failure,
                took: now - began,
            });
        }
    }

    /// The call in flight whose provider has been silent for longest, and since when.
    pub fn most_silent(&self) -> Option<(Instant, Outgoing)> {
        self.last_heard
            .values()
            .min_by_key(|(heard_at, _)| *heard_at)
            .cloned()
    }

    /// The time that went on failed attempts, on waiting to retry, and on a silence since this moment.
    pub fn lost(&mut self, silent_since: Option<Instant>) -> Duration {
        self.end_wait();
        if let Some(since) = silent_since {
            self.count(since, Instant::now());
        }
        self.lost
    }

    fn count(&mut self, from: Instant, to: Instant) {
        self.lost +=
            to.saturating_duration_since(self.counted_until.map_or(from, |until| until.max(from)));
        self.counted_until = self.counted_until.max(Some(to));
    }
}
