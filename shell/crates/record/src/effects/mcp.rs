//! MCP servers.

use serde::{Deserialize, Serialize};

use super::effect::effects;
use super::grants::Refusal;
use super::waiting::PendingId;

pub type ServerId = u32;
/// Names, and values that may hold `${NAME}`.
pub type Templates = Vec<(String, String)>;

effects! {
    Declare = "effect.mcp_declare" -> Result<ServerId, Vec<Refusal>>;
    SendMcp = "effect.mcp_send" -> PendingId;
    ReceiveMcp = "effect.mcp_receive" -> Result<String, String>;
}

#[derive(Serialize, Deserialize)]
pub struct Declare {
    pub name: String,
    pub transport: Transport,
}

#[derive(Serialize, Deserialize)]
pub enum Transport {
    Stdio(Program),
    Http(Address),
    Sse(Address),
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    /// Its variables, which may hold keys, as the headers may.
    #[serde(skip)]
    pub env: Templates,
    #[serde(skip)]
    pub passthrough: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    #[serde(skip)]
    pub headers: Templates,
}

#[derive(Serialize, Deserialize)]
pub struct SendMcp {
    pub server: ServerId,
    pub request: McpRequest,
    #[serde(skip)]
    pub timeout_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum McpRequest {
    Open(Wanted),
    ListResources,
    ReadResource(String),
    /// A name, and the text of an object of arguments.
    CallTool((String, String)),
    GetPrompt((String, String)),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub resources: bool,
    pub prompts: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ReceiveMcp {
    pub sent: PendingId,
}
