//! One call to a model, in flight.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nexus_base::{Failure, SlowEffect, lock};
use nexus_record::effects::http::{SendRequest, TransportFault};

use super::endpoint::{CallOutcome, Endpoint};
use super::streams::Listener;
use crate::runtime::Pending;

/// A call in flight. Dropping it closes the connection.
pub struct ModelCall {
    outcome: Pending<CallOutcome>,
    last_heard: LastHeard,
}

/// When the provider last sent anything, or `None` once the reply is in. It tells a long reply from
/// a silent provider.
#[derive(Clone, Default)]
struct LastHeard(Arc<Mutex<Option<Instant>>>);

impl Listener for LastHeard {
    fn hear(&mut self) {
        *lock(&self.0) = Some(Instant::now());
    }
}

impl ModelCall {
    pub fn begin(endpoint: Option<&Endpoint>, call: &mut SendRequest) -> Result<Self, Failure> {
        let endpoint =
            endpoint.ok_or_else(|| TransportFault::permanent("no provider is connected"));
        let last_heard = LastHeard::default();
        let prepared = match endpoint.and_then(|it| it.prepare(call)) {
            Ok(prepared) => prepared,
            Err(fault) => {
                let (result, tokens) = (Err(fault.into()), Vec::new());
                let outcome = Pending::ready(CallOutcome { result, tokens });
                return Ok(Self {
                    outcome,
                    last_heard,
                });
            }
        };
        let mut listener = last_heard.clone();
        listener.hear();
        let outcome = Pending::spawn(async move {
            let outcome = prepared.send(&mut listener).await;
            *lock(&listener.0) = None;
            outcome
        });
        let outcome =
            outcome.map_err(|error| Failure::host_fault("cannot start a model call", &error))?;
        Ok(Self {
            outcome,
            last_heard,
        })
    }

    /// How long the server has sent nothing, or `None` if the reply is in.
    pub fn silence(&self) -> Option<Duration> {
        Some(lock(&self.last_heard.0).as_ref()?.elapsed())
    }

    pub fn into_outcome(self) -> Result<CallOutcome, Failure> {
        self.outcome.into_output()
    }
}

impl SlowEffect for ModelCall {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.outcome.sources()
    }

    fn time_left(&self) -> Duration {
        self.outcome.time_left()
    }

    fn advance(&mut self) -> bool {
        self.outcome.advance()
    }
}
