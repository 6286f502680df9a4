//! The wire APIs. Each file writes a request, and knows nothing of addresses,
//! credentials or models' names.

mod chat;
mod gemini;
mod history;
mod messages;
mod reading;
mod request;
mod responses;

pub use chat::echoed_fields;
pub use messages::Cache;
pub use reading::decode;
pub use request::{CACHE_KEY, Encoded, Options, REPLY_SCHEMA, Request, Thinking};

use crate::host::Api;

pub fn encode(request: &Request) -> Encoded {
    match request.profile.api {
        Api::ChatCompletions => chat::encode(request),
        Api::Responses => responses::encode(request),
        Api::Messages => messages::encode(request),
        Api::Gemini => gemini::encode(request),
    }
}
