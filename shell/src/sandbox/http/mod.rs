//! Requests to model servers. The engine names a vendor and a platform and writes a body; the
//! address and the credentials are decided here.

mod address;
mod credentials;
mod endpoint;
mod exchange;
mod keyring;
mod platforms;
mod stalls;
mod transport;

pub use address::Address;
pub use exchange::Exchange;
pub use platforms::KEY_VARIABLES;
pub use transport::{Connection, HttpError};

use self::endpoint::Endpoint;
use self::stalls::Stalls;
use super::{Capabilities, Perform};
use crate::effects::grants::Refusal;
use crate::effects::http::{Connect, Connected, EndpointId, Receive, SendRequest};
use crate::effects::waiting::PendingId;
use crate::failure::Failure;

const MAX_ENDPOINTS: usize = 64;
const MAX_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub struct Http {
    endpoints: Vec<Endpoint>,
    threads: exchange::Threads,
    pub stalls: Stalls,
}

impl Perform for Connect {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        if capabilities.http.endpoints.len() == MAX_ENDPOINTS {
            return Ok(Err(vec![Refusal::Failed(format!(
                "a config may use {MAX_ENDPOINTS} providers at most"
            ))]));
        }
        Ok(platforms::connect(self, capabilities)?.map(|endpoint| {
            let endpoints = &mut capabilities.http.endpoints;
            let connected = Connected {
                endpoint: endpoints.len() as EndpointId,
                serves_responses: endpoint.routes.serves_responses(),
            };
            endpoints.push(endpoint);
            connected
        }))
    }

    /// Whoever reviews a config need not hold its keys, nor the variables of its cloud.
    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(match self.perform(capabilities)? {
            Err(refusals) if matches!(refusals[..], [Refusal::Missing(_)]) => {
                Ok(Connected::default())
            }
            other => other,
        })
    }
}

impl Perform for SendRequest {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        let Capabilities {
            budget,
            journal,
            http,
            waiting,
            ..
        } = capabilities;
        budget.admit_send(journal.tally())?;
        waiting.begin(MAX_IN_FLIGHT, "model calls", || {
            let endpoint = http
                .endpoints
                .get(self.endpoint as usize)
                .ok_or_else(|| "no provider is connected".to_owned());
            match endpoint.and_then(|endpoint| endpoint.prepare(self)) {
                Ok(call) => Exchange::begin(call, &http.threads),
                Err(cause) => Ok(Exchange::refused(cause)),
            }
        })
    }
}

impl Perform for Receive {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let outcome = capabilities
            .waiting
            .take::<Exchange>(self.sent)?
            .into_outcome();
        for token in &outcome.tokens {
            capabilities.reporter.secrets.add(token);
        }
        outcome.result
    }
}
