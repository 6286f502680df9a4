//! Decides whether it was the provider that ended a client's work.
//!
//! A client can provoke most errors, and would gain by a trial that is left out. So the gateway
//! makes a plain call of its own, and then sends the failed request again. The fault is the client's
//! if only its own request fails.

use std::sync::Arc;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure};
use nexus_contract::duration;
use nexus_net::block_on;

use crate::api::plain_request;
use crate::faults::{self, Suspect};
use crate::models::Outgoing;
use crate::relay::Relay;
use crate::state::Shared;

/// The bounds on the wait for a plain call, which otherwise gets as long as the client had.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

pub struct Inquiry<'a> {
    shared: &'a Arc<Shared>,
    elapsed: Duration,
    /// Whether a call of its own was given up, and so has no known cost.
    pub cuts_call_short: bool,
}

impl<'a> Inquiry<'a> {
    pub fn new(shared: &'a Arc<Shared>, elapsed: Duration) -> Self {
        Self {
            shared,
            elapsed,
            cuts_call_short: false,
        }
    }

    /// The provider's fault, if the client ended after a failed call.
    pub fn after_exit(&mut self) -> Option<Failure> {
        let mut books = self.shared.books();
        let is_last = books
            .faults
            .last
            .as_ref()
            .is_some_and(|it| it.cause.is_providers());
        let suspect = books.faults.suspect.take().filter(|_| is_last)?;
        drop(books);
        self.is_providers(&suspect).then_some(suspect.failure)
    }

    /// The provider's fault, if most of the client's time went on its failures or its silence.
    pub fn after_deadline(&mut self) -> Option<Failure> {
        let mut books = self.shared.books();
        let faults = &mut books.faults;
        let silent = faults
            .last_heard
            .values()
            .min_by_key(|(heard_at, _)| *heard_at)
            .cloned();
        let failing = faults.lost(None);
        let (lost, suspect) = (
            faults
                .lost(silent.as_ref().map(|it| it.0))
                .min(self.elapsed),
            faults.suspect.take(),
        );
        drop(books);
        let is_providers = lost > self.elapsed / 2
            && match (suspect, silent) {
                (Some(suspect), _) if failing > lost / 2 => self.is_providers(&suspect),
                // A reply in one piece is silent for as long as the model writes.
                (_, Some((_, call))) => call.streams || !self.answers_plain_call(&call),
                _ => false,
            };
        let lost = duration::format(Duration::from_millis(duration::millis(lost)));
        is_providers.then(|| {
            Failure::new(
                Cause::ProviderSilence,
                format!("the provider was failing or silent for {lost}, and the time ran out"),
            )
        })
    }

    fn patience(&self) -> Duration {
        self.elapsed.clamp(PATIENCE.0, PATIENCE.1)
    }

    fn is_providers(
        &mut self,
        Suspect {
            call,
            failure,
            took,
        }: &Suspect,
    ) -> bool {
        // A small call passes a limit on tokens that an honest large one does not.
        failure.cause == Cause::RateLimit
            || !self.answers_plain_call(call)
            || self.send(call, *took + self.patience()) != Some(false)
    }

    /// It goes in the API that last worked, since a client may try one that the server lacks.
    fn answers_plain_call(&mut self, failed: &Outgoing) -> bool {
        let answered = self.shared.books().faults.answered.clone();
        let like = answered
            .as_ref()
            .filter(|it| Arc::ptr_eq(&it.model, &failed.model))
            .unwrap_or(failed);
        let mut call = Outgoing {
            streams: false,
            ..like.without_body()
        };
        call.fill(&plain_request(call.api, &call.model.name.model));
        self.send(&call, self.patience()) == Some(true)
    }

    /// Says whether the call was answered, or gives `None` if it did not end in time.
    fn send(&mut self, call: &Outgoing, time: Duration) -> Option<bool> {
        let asked = self.shared.books().recorder.own_request(call).ok()?;
        let (mut relay, _) = Relay::new(self.shared, None);
        let result = block_on(relay.send(call.prepare()), Deadline::after(time));
        self.cuts_call_short |= result.is_err();
        let (read, mut books) = (
            faults::read(call, &result.ok()?, false),
            self.shared.books(),
        );
        let is_answered = read.is_ok();
        let written = match read {
            Ok(reply) => books.recorder.reply(asked, call, reply),
            Err(fault) => books.recorder.fault(asked, call, &fault),
        };
        books.check(written);
        Some(is_answered)
    }
}
