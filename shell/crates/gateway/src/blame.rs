//! Decides whether it was the provider that ended a client's work.
//!
//! A client can provoke most errors, and would gain by a trial that is left out. So the gateway
//! makes a plain call of its own, and then sends the failed request again. The fault is the client's
//! if only its own request fails.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nexus_base::{Cause, Deadline, Failure};
use nexus_contract::duration;
use nexus_net::block_on;

use crate::api::plain_request;
use crate::faults::{self, Suspect};
use crate::models::Outgoing;
use crate::relay::Relay;
use crate::state::Shared;

/// How long a plain call may take, since even that may have a model think.
const PATIENCE: Duration = Duration::from_secs(30);
/// A client that leaves a call sooner has not given up on it.
const MIN_SILENCE: Duration = Duration::from_millis(500);

pub struct Inquiry<'a> {
    shared: &'a Arc<Shared>,
    /// When the client's time began, and when it ended.
    span: Range<Instant>,
    /// Whether a call of its own was given up, and so has no known cost.
    pub cuts_call_short: bool,
}

impl<'a> Inquiry<'a> {
    pub fn new(shared: &'a Arc<Shared>, span: Range<Instant>) -> Self {
        Self {
            shared,
            span,
            cuts_call_short: false,
        }
    }

    /// The provider's fault, if the client ended for lack of an answer. Unless it `needs_each`, only its
    /// last call counts.
    pub fn after_exit(&mut self, needs_each: bool) -> Option<Failure> {
        let mut books = self.shared.books();
        let faults = &mut books.faults;
        let is_last = matches!(&faults.last, Some(it) if it.cause.is_providers());
        let count = if needs_each {
            usize::MAX
        } else {
            is_last.into()
        };
        let suspects = Vec::from_iter(faults.suspects.drain(..).rev().take(count));
        let silent = faults.most_silent().filter(|(since, _)| {
            *since + MIN_SILENCE < self.span.end && faults.answered_at < Some(*since)
        });
        drop(books);
        let failed = suspects.into_iter().find(|it| self.is_providers(it));
        failed.map(|it| it.failure).or_else(|| {
            let call = silent?.1;
            let cause = format!("{} was silent until its client gave up", call.model.name);
            (!self.answers_plain_call(&call, PATIENCE))
                .then(|| Failure::new(Cause::ProviderSilence, cause))
        })
    }

    /// The provider's fault, if most of the client's time went on its failures or its silence.
    pub fn after_deadline(&mut self) -> Option<Failure> {
        let (mut books, elapsed) = (self.shared.books(), self.span.end - self.span.start);
        let faults = &mut books.faults;
        let (silent, failing) = (faults.most_silent(), faults.lost(None));
        let lost = faults.lost(silent.as_ref().map(|it| it.0)).min(elapsed);
        let suspect = faults.suspects.pop();
        let last = suspect
            .as_ref()
            .map(|it| format!("; the last failure was {}", it.failure.message));
        drop(books);
        let is_providers = lost > elapsed / 2
            && if failing > lost / 2 {
                // Calls that were answered in the end failed through none of the client's making.
                suspect.is_none_or(|it| self.is_providers(&it))
            } else {
                // A reply in one piece is silent for as long as the model writes.
                silent.is_some_and(|(_, call)| {
                    call.streams || !self.answers_plain_call(&call, elapsed.min(PATIENCE))
                })
            };
        let lost = duration::format(Duration::from_millis(duration::millis(lost)));
        is_providers.then(|| {
            Failure::new(
                Cause::ProviderSilence,
                format!(
                    "the provider was failing or silent for {lost}, and the time ran out{}",
                    last.unwrap_or_default()
                ),
            )
        })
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
            || !self.answers_plain_call(call, PATIENCE)
            || self.send(call, *took + PATIENCE) != Some(false)
    }

    /// It takes the form that last worked, since a client may try an API that the server lacks, or ask
    /// for a stream that the account may not have.
    fn answers_plain_call(&mut self, failed: &Outgoing, time: Duration) -> bool {
        let answered = self.shared.books().faults.answered.clone();
        let like = answered
            .as_ref()
            .filter(|it| Arc::ptr_eq(&it.model, &failed.model))
            .unwrap_or(failed);
        let mut call = like.without_body();
        call.fill(&plain_request(
            call.api,
            &call.model.name.model,
            call.streams,
        ));
        self.send(&call, time) == Some(true)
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
