//! A connected provider, and one call to it.

use std::sync::Arc;
use std::time::Duration;

use ureq::http::Request;

use super::credentials::Credential;
use super::transport::{Client, HttpError, Unread};
use crate::effects::http::{Api, HttpReply, SendRequest};

/// How a platform addresses a call.
pub trait Routes: Send {
    /// The URL. A platform that wants the body in a form of its own changes it here.
    fn url(&self, call: &mut SendRequest) -> Result<String, String>;

    fn headers(&self, _api: Api) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Whether OpenAI's Responses API is known to be there.
    fn serves_responses(&self) -> bool {
        false
    }
}

pub struct Endpoint {
    pub routes: Box<dyn Routes>,
    credential: Option<Arc<Credential>>,
}

impl Endpoint {
    pub fn new(routes: impl Routes + 'static, credential: Option<Credential>) -> Self {
        Self {
            routes: Box::new(routes),
            credential: credential.map(Arc::new),
        }
    }

    pub fn prepare(&self, call: &mut SendRequest) -> Result<PreparedCall, String> {
        let mut request =
            Request::post(self.routes.url(call)?).header("content-type", "application/json");
        for (name, value) in self.routes.headers(call.api) {
            request = request.header(name, value);
        }
        Ok(PreparedCall {
            request: request
                .body(std::mem::take(&mut call.body))
                .map_err(|error| format!("the request is not valid HTTP: {error}"))?,
            credential: self.credential.clone(),
            api: call.api,
            idle_timeout: Duration::from_millis(call.idle_timeout_ms),
        })
    }
}

pub struct PreparedCall {
    request: Request<String>,
    credential: Option<Arc<Credential>>,
    api: Api,
    idle_timeout: Duration,
}

impl PreparedCall {
    /// Blocks. Each token that it fetches goes into `tokens`, to be scrubbed, whatever the result.
    pub fn send(
        mut self,
        client: &Client,
        tokens: &mut Vec<String>,
    ) -> Result<(HttpReply, Unread), HttpError> {
        if let Some(credential) = &self.credential {
            credential.authorize(&mut self.request, client, tokens)?;
        }
        let incoming = client.send(self.request, self.idle_timeout)?;
        let (reply, unread) = incoming.read(Some(self.api))?;
        if let Some(credential) = &self.credential
            && reply.status == 401
        {
            credential.note_refusal();
        }
        Ok((reply, unread))
    }
}
