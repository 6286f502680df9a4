//! AWS Signature Version 4.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self, SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use http::Request;

pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
    pub region: String,
    pub service: &'static str,
}

impl AwsKeys {
    /// The headers to add.
    pub fn sign(&self, request: &Request<String>) -> Result<Vec<(&'static str, String)>, String> {
        let unsigned = |error: &dyn std::error::Error| format!("cannot sign the request: {error}");
        // The signer panics on a token that is no header's value.
        let mut sent = self.session_token.iter().chain([&self.access_key_id]);
        if !sent.all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("an AWS key holds a character that a header cannot carry".to_owned());
        }
        let (id, secret) = (&self.access_key_id, &self.secret_access_key);
        let token = self.session_token.clone();
        let identity = Credentials::new(id, secret, token, None, "nexus").into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| unsigned(&error))?;
        let headers = request.headers().iter();
        let (instructions, _) = SignableRequest::new(
            request.method().as_str(),
            request.uri().to_string(),
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
            SignableBody::Bytes(request.body().as_bytes()),
        )
        .and_then(|signable| http_request::sign(signable, &parameters.into()))
        .map_err(|error| unsigned(&error))?
        .into_parts();
        let (headers, _) = instructions.into_parts();
        Ok(headers
            .iter()
            .map(|header| (header.name(), header.value().to_owned()))
            .collect())
    }
}
