//! The effects that call models.

use std::sync::Arc;

use nexus_base::Failure;
use nexus_net::models::platforms;
use nexus_net::{CallOutcome, HttpError, KeyHolder, ModelCall};
use nexus_record::effects::files::ReadText;
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Connect, Connected, EndpointId, Receive, SendRequest};
use nexus_record::effects::waiting::PendingId;

use super::capabilities::{Capabilities, Perform};

const MAX_ENDPOINTS: usize = 64;
const MAX_IN_FLIGHT: usize = 64;

impl Perform for Connect {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        if run.endpoints.len() == MAX_ENDPOINTS {
            return Ok(Err(vec![Refusal::Failed(format!(
                "a config may use {MAX_ENDPOINTS} providers at most"
            ))]));
        }
        let grants = Arc::clone(&run.place.view().grants);
        Ok(platforms::connect(self, &grants, run)?.map(|endpoint| {
            let endpoints = &mut run.endpoints;
            let connected = Connected {
                endpoint: endpoints.len() as EndpointId,
                serves_responses: endpoint.routes.serves_responses(),
            };
            endpoints.push(endpoint);
            connected
        }))
    }

    /// Whoever reviews a config need not hold its keys, nor the variables of its cloud.
    fn dry_run(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        Ok(match self.perform(run)? {
            Err(refusals) if matches!(refusals[..], [Refusal::Missing(_)]) => {
                Ok(Connected::default())
            }
            other => other,
        })
    }
}

impl Perform for SendRequest {
    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        run.budget.admit_send(run.journal.tally())?;
        let endpoint = run.endpoints.get(self.endpoint as usize);
        run.waiting.begin(MAX_IN_FLIGHT, "model calls", || {
            ModelCall::begin(endpoint, self)
        })
    }
}

impl Perform for Receive {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        let CallOutcome { result, tokens } =
            run.waiting.take::<ModelCall>(self.sent)?.into_outcome()?;
        tokens.iter().for_each(|token| run.conceal(token));
        match result {
            Ok(reply) => Ok(Ok(reply)),
            Err(HttpError::Transport(fault)) => Ok(Err(fault)),
            Err(HttpError::Host(failure)) => Err(failure),
        }
    }
}

impl KeyHolder for Capabilities {
    fn conceal(&mut self, secret: &str) {
        self.reporter.secrets.add(secret);
    }

    fn warn(&mut self, message: &str) {
        self.reporter.warn(message);
    }

    fn read_granted(&mut self, path: &str) -> Result<Result<String, Refusal>, Failure> {
        ReadText {
            path: path.to_owned(),
        }
        .perform(self)
    }
}
