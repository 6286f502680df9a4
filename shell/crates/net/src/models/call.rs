//! One call to a model, in flight.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nexus_base::{Failure, SlowEffect, lock};
use nexus_record::effects::http::{HttpReply, SendRequest, TransportFault};

use super::endpoint::Endpoint;
use super::reply;
use crate::client::{self, HttpError};
use crate::runtime::Pending;

/// A call in flight. Dropping it closes the connection.
pub struct ModelCall {
    outcome: Pending<CallOutcome>,
    /// When the provider last sent anything, or `None` once the reply is in. It tells a long reply from
    /// a silent provider.
    last_heard: Arc<Mutex<Option<Instant>>>,
}

pub struct CallOutcome {
    pub result: Result<HttpReply, HttpError>,
    /// The access tokens that were fetched for the call, to be scrubbed whatever the result.
    pub tokens: Vec<String>,
}

impl ModelCall {
    pub fn begin(endpoint: Option<&Endpoint>, call: &mut SendRequest) -> Result<Self, Failure> {
        let endpoint = endpoint.ok_or_else(|| "no provider is connected".to_owned());
        let (mut request, credential) = match endpoint
            .and_then(|it| Ok((it.prepare(call)?, it.credential.clone())))
        {
            Ok(prepared) => prepared,
            Err(cause) => {
                let (result, tokens) = (Err(TransportFault::permanent(cause).into()), Vec::new());
                let outcome = Pending::ready(CallOutcome { result, tokens });
                return Ok(Self {
                    outcome,
                    last_heard: Arc::default(),
                });
            }
        };
        let (api, idle_timeout) = (call.api, Duration::from_millis(call.idle_timeout_ms));
        let last_heard = Arc::new(Mutex::new(Some(Instant::now())));
        let shared = Arc::clone(&last_heard);
        let note = move |time| *lock(&shared) = time;
        let outcome = Pending::spawn(async move {
            let mut tokens = Vec::new();
            let result = async {
                if let Some(credential) = &credential {
                    credential.authorize(&mut request, &mut tokens).await?;
                }
                let incoming = client::send(request, idle_timeout).await?;
                reply::read(incoming, Some(api), || note(Some(Instant::now()))).await
            };
            let result = result.await;
            if let (Some(credential), Ok(HttpReply { status: 401, .. })) = (&credential, &result) {
                credential.note_refusal().await;
            }
            note(None);
            CallOutcome { result, tokens }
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
        Some(self.last_heard.lock().ok()?.as_ref()?.elapsed())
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
