//! A connected provider.

use std::sync::Arc;

use http::Request;
use nexus_record::effects::http::{Api, SendRequest};

use super::credentials::Credential;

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
    pub(super) credential: Option<Arc<Credential>>,
}

impl Endpoint {
    pub fn new(routes: impl Routes + 'static, credential: Option<Credential>) -> Self {
        Self {
            routes: Box::new(routes),
            credential: credential.map(Arc::new),
        }
    }

    pub(super) fn prepare(&self, call: &mut SendRequest) -> Result<Request<String>, String> {
        let mut request = Request::post(self.routes.url(call)?)
            .header("content-type", "application/json")
            .header("accept-encoding", "gzip");
        for (name, value) in self.routes.headers(call.api) {
            request = request.header(name, value);
        }
        request
            .body(std::mem::take(&mut call.body))
            .map_err(|error| format!("the request is not valid HTTP: {error}"))
    }
}
