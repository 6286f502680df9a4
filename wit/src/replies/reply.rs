//! What a reply says, whichever API it came in.

use serde_json::Value;

use crate::events::{AskedCall, Usage};

#[derive(Default)]
pub struct Reply {
    /// The id by which a later request of Responses may refer to it.
    pub id: Option<String>,
    /// `None` if it holds no message at all.
    pub content: Option<Content>,
    /// Why it ended, in the vendor's own word.
    pub finish_reason: String,
    /// That of the provider behind a gateway, which may say `stop` for an accident that it has no word for.
    pub upstream_reason: String,
    /// Why Gemini refused the prompt.
    pub block_reason: Option<String>,
    /// An error, which a stream or a gateway's reply may carry after its 200.
    pub error: Option<Value>,
    /// The model that answered, if the server names it.
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<AskedCall>,
    /// The reply as it came, to be sent back.
    pub parts: Vec<Value>,
    /// Gemini's token for the rest of a paused reply.
    pub continuation: Option<String>,
}
