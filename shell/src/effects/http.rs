//! Requests to model servers.

use serde::{Deserialize, Serialize};

use super::effects;
use super::grants::Refusal;
use super::waiting::PendingId;

pub type EndpointId = u32;

effects! {
    Connect = "effect.connect" -> Result<EndpointId, Vec<Refusal>>;
    SendRequest = "effect.send" -> PendingId;
    Receive = "effect.receive" -> Result<HttpReply, TransportFault>;
}

#[derive(Serialize, Deserialize)]
pub struct Connect {
    pub vendor: Vendor,
    pub base_url: Option<String>,
    #[serde(skip)]
    pub key: KeySource,
}

#[derive(Serialize, Deserialize)]
pub struct SendRequest {
    pub endpoint: EndpointId,
    pub model: String,
    /// It repeats the whole history, and holds our own wording.
    #[serde(skip)]
    pub body: String,
}

#[derive(Serialize, Deserialize)]
pub struct Receive {
    pub sent: PendingId,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Vendor {
    Anthropic,
    Gemini,
    Openai,
}

#[derive(Default)]
pub enum KeySource {
    #[default]
    Usual,
    Inline(String),
    Variable(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpReply {
    pub status: u16,
    pub retry_after_ms: Option<u64>,
    pub should_retry: Option<bool>,
    pub body: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TransportFault {
    pub message: String,
    pub retryable: bool,
}
