//! Requests to model servers. The engine names a vendor and writes a body; the address and the
//! key are decided here.

mod client;
mod endpoint;
mod exchange;

pub use endpoint::usual_key_variables;

use self::endpoint::{Endpoint, Key, Resolved};
use self::exchange::Exchange;
use super::{Capabilities, Perform};
use crate::effects::grants::Refusal;
use crate::effects::http::{Connect, EndpointId, Receive, SendRequest};
use crate::effects::waiting::PendingId;
use crate::failure::Failure;

const MAX_ENDPOINTS: usize = 64;
const MAX_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub struct Http {
    endpoints: Vec<Endpoint>,
    threads: exchange::Threads,
}

impl Perform for Connect {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(connect(self, capabilities, |missing| {
            Err(Refusal::Missing(missing))
        }))
    }

    /// Whoever reviews a config need not hold its keys.
    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(connect(self, capabilities, |_| Ok(())))
    }
}

fn connect(
    call: &Connect,
    capabilities: &mut Capabilities,
    on_missing_key: fn(String) -> Result<(), Refusal>,
) -> Result<EndpointId, Vec<Refusal>> {
    let Capabilities {
        policy,
        http,
        reporter,
        ..
    } = capabilities;
    if http.endpoints.len() == MAX_ENDPOINTS {
        return Err(vec![Refusal::Failed(format!(
            "a config may use {MAX_ENDPOINTS} providers at most"
        ))]);
    }
    let Resolved { mut endpoint, key } = Endpoint::resolve(policy, call)?;
    match key {
        Key::Found(key) => {
            reporter.secrets.add(&key);
            endpoint.key = Some(key);
        }
        Key::NotNeeded => {}
        Key::Withheld { variable } => reporter.warn(&format!(
            "base_url gets no key; to send it {variable}, pass --allow-key-env {variable}"
        )),
        Key::Missing { advice } => on_missing_key(advice).map_err(|refusal| vec![refusal])?,
    }
    http.endpoints.push(endpoint);
    Ok(http.endpoints.len() as EndpointId - 1)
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
            match endpoint.and_then(|endpoint| {
                client::prepare(endpoint, &self.model, std::mem::take(&mut self.body))
            }) {
                Ok(post) => Exchange::begin(post, &http.threads),
                Err(cause) => Ok(Exchange::refused(cause)),
            }
        })
    }
}

impl Perform for Receive {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities
            .waiting
            .take::<Exchange>(self.sent)?
            .into_result()
    }
}
