//! A connected provider.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Request};
use nexus_record::effects::http::{Api, HttpReply, SendRequest, TransportFault};

use super::credentials::Credential;
use super::reply;
use super::streams::Listener;
use crate::client::{self, HttpError};

/// How a platform addresses a call.
pub trait Routes: Send + Sync {
    /// The URL. A platform that wants the body in a form of its own changes it here.
    fn url(&self, call: &mut SendRequest) -> Result<String, String>;

    /// The same for counting a call's tokens, or `None` if the platform does not count them so.
    fn counting_url(&self, _call: &mut SendRequest) -> Option<String> {
        None
    }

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

/// A call that lacks only its credentials.
pub struct PreparedCall {
    request: Request<String>,
    credential: Option<Arc<Credential>>,
    api: Api,
    idle_timeout: Duration,
}

pub struct CallOutcome {
    pub result: Result<HttpReply, HttpError>,
    /// The access tokens that were fetched for the call, to be scrubbed whatever the result.
    pub tokens: Vec<String>,
}

impl Endpoint {
    pub fn new(routes: impl Routes + 'static, credential: Option<Credential>) -> Self {
        Self {
            routes: Box::new(routes),
            credential: credential.map(Arc::new),
        }
    }

    /// Takes the call's body.
    pub fn prepare(&self, call: &mut SendRequest) -> Result<PreparedCall, TransportFault> {
        let url = self.routes.url(call).map_err(TransportFault::permanent)?;
        self.prepare_for(url, call)
    }

    /// The same, for one of the platform's own URLs.
    pub fn prepare_for(
        &self,
        url: String,
        call: &mut SendRequest,
    ) -> Result<PreparedCall, TransportFault> {
        let mut request = Request::post(url)
            .header("content-type", "application/json")
            .header("accept-encoding", "gzip");
        for (name, value) in self.routes.headers(call.api) {
            request = request.header(name, value);
        }
        let request = request.body(std::mem::take(&mut call.body));
        Ok(PreparedCall {
            request: request.map_err(|error| {
                TransportFault::permanent(format!("the request is not valid HTTP: {error}"))
            })?,
            credential: self.credential.clone(),
            api: call.api,
            idle_timeout: Duration::from_millis(call.idle_timeout_ms),
        })
    }
}

impl PreparedCall {
    pub fn with_headers(mut self, headers: HeaderMap) -> Self {
        self.request.headers_mut().extend(headers);
        self
    }

    pub async fn send(self, listener: &mut dyn Listener) -> CallOutcome {
        let Self {
            mut request,
            credential,
            api,
            idle_timeout,
        } = self;
        let mut tokens = Vec::new();
        let result = async {
            if let Some(credential) = &credential {
                credential.authorize(&mut request, &mut tokens).await?;
                listener.learn(&tokens);
            }
            reply::read(
                client::send(request, idle_timeout).await?,
                Some(api),
                listener,
            )
            .await
        };
        let result = result.await;
        if let (Some(credential), Ok(HttpReply { status: 401, .. })) = (&credential, &result) {
            credential.note_refusal().await;
        }
        CallOutcome { result, tokens }
    }
}
