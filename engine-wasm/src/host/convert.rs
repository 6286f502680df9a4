//! From the WIT's types to the engine's own.

use nexus_contract::events::{AskedCall, Image, Part, PastCall, PastMessage, PastReply};

use super::bindings::nexus::engine::protocol as wit;
use super::{Cause, Failure};

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            code: None,
            message: message.into(),
            retryable: None,
            cause,
        }
    }
}

impl From<wit::Message> for PastMessage {
    fn from(message: wit::Message) -> Self {
        match message {
            wit::Message::System(text) => Self::System(text),
            wit::Message::User(parts) => Self::User(parts.into_iter().map(Part::from).collect()),
            wit::Message::Assistant(wit::PastReply { text, calls }) => Self::Assistant(PastReply {
                text,
                calls: calls.into_iter().map(PastCall::from).collect(),
            }),
        }
    }
}

impl From<wit::Part> for Part {
    fn from(part: wit::Part) -> Self {
        match part {
            wit::Part::Text(text) => Self::Text(text),
            wit::Part::Image(wit::Image { url, detail }) => Self::Image(Image { url, detail }),
        }
    }
}

impl From<wit::PastCall> for PastCall {
    fn from(past: wit::PastCall) -> Self {
        Self {
            call: AskedCall {
                id: past.id,
                name: past.name,
                arguments: past.arguments,
            },
            result: past.result,
        }
    }
}
