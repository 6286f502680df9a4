//! The ways in which a request proves who sent it.

mod google;
mod oauth;
mod sigv4;

pub use google::GoogleKeyFile;
pub use oauth::TokenSource;
pub use sigv4::AwsKeys;
use ureq::http::{HeaderValue, Request};

use super::transport::{Client, HttpError};
use crate::effects::http::TransportFault;

pub enum Credential {
    Header {
        name: &'static str,
        value: String,
    },
    Signature(AwsKeys),
    /// A bearer token that has to be fetched first.
    Fetched(TokenSource),
}

impl Credential {
    pub fn bearer(token: &str) -> Self {
        Self::Header {
            name: "authorization",
            value: format!("Bearer {token}"),
        }
    }

    /// Comes last, since a signature covers the request as it is. It may block.
    pub fn authorize(
        &self,
        request: &mut Request<String>,
        client: &Client,
        tokens: &mut Vec<String>,
    ) -> Result<(), HttpError> {
        match self {
            Self::Header { name, value } => set_header(request, name, value),
            Self::Signature(keys) => {
                let headers = keys.sign(request).map_err(TransportFault::permanent)?;
                headers
                    .iter()
                    .try_for_each(|(name, value)| set_header(request, name, value))
            }
            Self::Fetched(source) => {
                Self::bearer(&source.token(client, tokens)?).authorize(request, client, tokens)
            }
        }
    }

    /// A token that the server has refused is not sent again.
    pub fn note_refusal(&self) {
        if let Self::Fetched(source) = self {
            source.forget_token();
        }
    }
}

fn set_header(
    request: &mut Request<String>,
    name: &'static str,
    value: &str,
) -> Result<(), HttpError> {
    let value = HeaderValue::from_str(value).map_err(|_| {
        TransportFault::permanent("the API key holds a character that a header cannot carry")
    })?;
    request.headers_mut().insert(name, value);
    Ok(())
}
