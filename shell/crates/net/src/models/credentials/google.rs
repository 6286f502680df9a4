//! Google's credentials files: a service account's key, or what `gcloud` saves of a user's login.

use ring::signature::RsaKeyPair;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

use super::oauth::TokenSource;
use super::service_account::{ServiceAccount, TOKEN_URL};

#[derive(Deserialize)]
pub struct GoogleKeyFile {
    #[serde(rename = "type")]
    kind: Option<String>,
    token_uri: Option<String>,
    pub project_id: Option<String>,
    pub quota_project_id: Option<String>,
    client_email: Option<String>,
    private_key: Option<String>,
    private_key_id: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    refresh_token: Option<String>,
}

impl GoogleKeyFile {
    pub fn parse(text: &str) -> Result<Self, String> {
        // The parser's own message may quote the file.
        serde_json::from_str(text).map_err(|error| {
            format!(
                "it is not a Google credentials file in JSON (see line {})",
                error.line()
            )
        })
    }

    /// Where its secret goes, if that is not Google.
    pub fn unusual_token_url(&self) -> Option<&str> {
        self.token_uri.as_deref().filter(|url| *url != TOKEN_URL)
    }

    /// A private key counts line by line, since its line breaks are spelt in many ways.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let lines = self.private_key.iter().flat_map(|key| key.lines());
        let others = [&self.client_secret, &self.refresh_token];
        lines
            .filter(|line| !line.starts_with("-----"))
            .chain(others.into_iter().flatten().map(String::as_str))
    }

    pub fn token_source(&self) -> Result<TokenSource, String> {
        let url = self.unusual_token_url().unwrap_or(TOKEN_URL).to_owned();
        let field = |name: &str, value: &Option<String>| {
            value.clone().ok_or_else(|| format!("it has no `{name}`"))
        };
        match self.kind.as_deref() {
            None | Some("service_account") => {
                let pem = field("private_key", &self.private_key)?;
                let email = field("client_email", &self.client_email)?;
                let signer = ServiceAccount {
                    key: rsa_key(&pem).ok_or("its `private_key` is no RSA key of 2,048 to 4,096 bits")?,
                    key_id: self.private_key_id.clone(),
                    identity: format!("{email} {pem}"),
                    email,
                };
                let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer".to_owned();
                let form = vec![("grant_type", grant)];
                Ok(TokenSource::with_signer(url, form, Some(signer)))
            }
            Some("authorized_user") => {
                let form = vec![
                    ("grant_type", "refresh_token".to_owned()),
                    ("client_id", field("client_id", &self.client_id)?),
                    ("client_secret", field("client_secret", &self.client_secret)?),
                    ("refresh_token", field("refresh_token", &self.refresh_token)?),
                ];
                Ok(TokenSource::new(url, form))
            }
            Some(_) => Err(
                "it holds neither a service account nor a user's login; set GOOGLE_OAUTH_ACCESS_TOKEN \
                 to the output of `gcloud auth print-access-token` instead"
                    .to_owned(),
            ),
        }
    }
}

fn rsa_key(pem: &str) -> Option<RsaKeyPair> {
    match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        other => RsaKeyPair::from_pkcs8(other.secret_der()).ok(),
    }
}
