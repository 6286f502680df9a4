//! Trades a lasting credential for an access token, which all the runs of a process then share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::Request;
use nexus_base::lock;
use nexus_record::effects::http::{HttpReply, TransportFault};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::service_account::ServiceAccount;
use crate::client::{self, HttpError};
use crate::models::reply;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A token is replaced this long before it expires, so that it outlasts the sending of a request.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_QUOTED_CHARS: usize = 500;

/// A cached token. Its lock is held during the exchange, so that a batch's jobs make only one.
type Slot = Arc<tokio::sync::Mutex<Option<Token>>>;

/// The tokens, by a digest of the credential and of the URL that it goes to.
static SLOTS: Mutex<BTreeMap<[u8; 32], Slot>> = Mutex::new(BTreeMap::new());

struct Token {
    value: String,
    /// When to fetch another, by the wall clock, which goes on while the machine sleeps.
    renew_at: SystemTime,
}

pub struct TokenSource {
    url: String,
    form: Vec<(&'static str, String)>,
    /// Adds a fresh assertion to the form.
    signer: Option<Box<ServiceAccount>>,
    slot: Slot,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenReply {
    access_token: Option<String>,
    expires_in: Value,
    error: Value,
    error_description: Option<String>,
}

impl TokenSource {
    pub fn new(url: String, form: Vec<(&'static str, String)>) -> Self {
        Self::with_signer(url, form, None)
    }

    pub(super) fn with_signer(
        url: String,
        form: Vec<(&'static str, String)>,
        signer: Option<ServiceAccount>,
    ) -> Self {
        let identity = format!(
            "{:?}",
            (&url, &form, signer.as_ref().map(|it| &it.identity))
        );
        let slot = Arc::clone(
            lock(&SLOTS)
                .entry(Sha256::digest(identity).into())
                .or_default(),
        );
        Self {
            url,
            form,
            signer: signer.map(Box::new),
            slot,
        }
    }

    /// Whatever else a server might echo goes into `secrets`, as does the token.
    pub(super) async fn token(&self, secrets: &mut Vec<String>) -> Result<String, HttpError> {
        let mut slot = self.slot.lock().await;
        let token = match slot.take() {
            Some(token) if SystemTime::now() < token.renew_at => token,
            _ => self.fetch(secrets).await?,
        };
        secrets.push(token.value.clone());
        Ok(slot.insert(token).value.clone())
    }

    pub(super) async fn forget_token(&self) {
        *self.slot.lock().await = None;
    }

    async fn fetch(&self, secrets: &mut Vec<String>) -> Result<Token, HttpError> {
        let mut fields = self.form.clone();
        if let Some(signer) = &self.signer {
            let assertion = signer.assertion().map_err(TransportFault::permanent)?;
            fields.push(("assertion", assertion.clone()));
            secrets.push(assertion);
        }
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        secrets.push(form.clone());
        let request = Request::post(&self.url)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .map_err(|error| TransportFault::permanent(format!("{}: {error}", self.url)))?;
        let asked_at = SystemTime::now();
        let reply = reply::read(client::send(request, IDLE_TIMEOUT).await?, None, &mut ()).await?;
        let parsed: TokenReply = serde_json::from_str(&reply.body).unwrap_or_default();
        let Some(value) = parsed.access_token.clone() else {
            return Err(self.refusal(&reply, parsed).into());
        };
        // Entra's older endpoints write the number as a string.
        let seconds = &parsed.expires_in;
        let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or_default()).min(MAX_LIFETIME);
        Ok(Token {
            value,
            renew_at: asked_at + lifetime.saturating_sub(RENEWAL_MARGIN),
        })
    }

    fn refusal(&self, reply: &HttpReply, parsed: TokenReply) -> TransportFault {
        let words = [parsed.error.as_str(), parsed.error_description.as_deref()];
        let words = words.into_iter().flatten().flat_map(str::split_whitespace);
        // Whole words, since half of a secret could not be scrubbed.
        let mut cause = format!("HTTP {}", reply.status);
        for word in words {
            if cause.len() < MAX_QUOTED_CHARS {
                cause += &format!(" {word}");
            }
        }
        TransportFault {
            retryable: matches!(reply.status, 408 | 429 | 500..),
            ..TransportFault::permanent(format!("{} gave no access token: {cause}", self.url))
        }
    }
}
