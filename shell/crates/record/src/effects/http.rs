//! Requests to model servers.

use serde::{Deserialize, Serialize};

use super::effect::effects;
use super::grants::Refusal;
use super::waiting::PendingId;

pub type EndpointId = u32;

effects! {
    Connect = "effect.connect" -> Result<Connected, Vec<Refusal>>;
    SendRequest = "effect.send" -> PendingId;
    Receive = "effect.receive" -> Result<HttpReply, TransportFault>;
}

#[derive(Serialize, Deserialize)]
pub struct Connect {
    pub vendor: Vendor,
    pub base_url: Option<String>,
    #[serde(skip)]
    pub key: KeySource,
    /// The platform's settings, which hold keys too.
    #[serde(skip)]
    pub platform: Platform,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "StoredConnected")]
pub struct Connected {
    pub endpoint: EndpointId,
    pub serves_responses: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredConnected {
    /// The id alone, as format 1 has it.
    Id(EndpointId),
    Whole {
        endpoint: EndpointId,
        serves_responses: bool,
    },
}

impl From<StoredConnected> for Connected {
    fn from(stored: StoredConnected) -> Self {
        match stored {
            StoredConnected::Id(endpoint) => Self {
                endpoint,
                serves_responses: false,
            },
            StoredConnected::Whole {
                endpoint,
                serves_responses,
            } => Self {
                endpoint,
                serves_responses,
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SendRequest {
    pub endpoint: EndpointId,
    pub model: String,
    /// The body, which repeats the whole history, and holds our own wording.
    #[serde(skip)]
    pub body: String,
    #[serde(skip)]
    pub api: Api,
    #[serde(skip)]
    pub streams: bool,
    #[serde(skip)]
    pub idle_timeout_ms: u64,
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

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    ChatCompletions,
    Responses,
    Messages,
    Gemini,
}

#[derive(Default, PartialEq)]
pub enum KeySource {
    #[default]
    Usual,
    Inline(String),
    Variable(String),
}

#[derive(Default)]
pub enum Platform {
    #[default]
    Direct,
    Azure(Azure),
    Bedrock(Bedrock),
    Vertex(Vertex),
}

#[derive(Default)]
pub struct Azure {
    pub endpoint: Option<String>,
    pub resource: Option<String>,
    pub api_version: Option<String>,
    pub uses_entra: bool,
    pub access_token: KeySource,
    pub tenant_id: KeySource,
    pub client_id: KeySource,
    pub client_secret: KeySource,
}

#[derive(Default)]
pub struct Bedrock {
    pub region: Option<String>,
    pub bearer_token: KeySource,
    pub access_key_id: KeySource,
    pub secret_access_key: KeySource,
    pub session_token: KeySource,
}

#[derive(Default)]
pub struct Vertex {
    pub project: Option<String>,
    pub location: Option<String>,
    pub access_token: KeySource,
    pub key_file: KeySource,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpReply {
    pub status: u16,
    pub retry_after_ms: Option<u64>,
    pub should_retry: Option<bool>,
    pub body: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TransportFault {
    pub message: String,
    pub retryable: bool,
    pub ends_streams_badly: bool,
    pub billed: Option<String>,
}

impl TransportFault {
    pub fn transient(message: impl Into<String>) -> Self {
        Self {
            retryable: true,
            ..Self::permanent(message)
        }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }
}
