//! The ways in which a request proves who sent it.

mod google;
mod oauth;
mod service_account;
mod sigv4;

use http::{HeaderValue, Request};
use nexus_record::effects::http::TransportFault;

pub use self::google::GoogleKeyFile;
pub use self::oauth::TokenSource;
pub use self::sigv4::AwsKeys;
use crate::client::HttpError;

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

    /// Comes last, since a signature covers the request as it is.
    pub async fn authorize(
        &self,
        request: &mut Request<String>,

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
                let token = source.token(tokens).await?;
                set_header(request, "authorization", &format!("Bearer {token}"))
            }
        }
    }

    /// A token that the server has refused is not sent again.
    pub async fn note_refusal(&self) {
        if let Self::Fetched(source) = self {
            source.forget_token().await;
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
