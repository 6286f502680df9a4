//! Where one event of a stream ends and the next begins.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use aws_smithy_types::event_stream::Message;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use nexus_contract::json;
use serde::Deserialize;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use super::joiner::StreamError;

pub enum Framing {
    ServerSentEvents(Box<SseDecoder>),
    /// Bedrock's binary frames, each around one of the model's own events.
    AwsFrames(MessageFrameDecoder, BytesMut),
}

/// One event of a stream, as it was sent.
pub struct StreamEvent {
    /// Its name, unless that is the default.
    pub name: Option<String>,
    pub data: String,
}

impl StreamEvent {
    /// An event that is named `error` is one, whatever its data.
    pub(super) fn meaning(&self) -> Cow<'_, str> {
        if self.name.as_deref() != Some("error") {
            return self.data.trim().into();
        }
        match json::from_python(&self.data).unwrap_or_else(|_| Value::from(self.data.as_str())) {
            event if !event["error"].is_null() => event,
            error => json!({ "error": error }),
        }
        .to_string()
        .into()
    }
}

impl Framing {
    /// A stream's framing, or `None` for a body in one piece, which a server may send even to a request
    /// for a stream. Gateways label bodies carelessly, so how it starts counts for more than its type.
    pub fn of(content_type: &str, start: &[u8]) -> Option<Self> {
        let start = start.trim_ascii_start();
        if start.starts_with(b"{") {
            None
        } else if content_type.starts_with("application/vnd.amazon.eventstream") {
            Some(Self::AwsFrames(MessageFrameDecoder::new(), BytesMut::new()))
        } else if content_type.starts_with("text/event-stream")
            || ["data:", "event:", ":"]
                .iter()
                .any(|it| start.starts_with(it.as_bytes()))
        {
            // The reader limits the size.
            Some(Self::ServerSentEvents(
                SseDecoder::with_limit(NonZeroUsize::MAX).into(),
            ))
        } else {
            None
        }
    }

    /// The next event, or `None` once the bytes are used up.
    pub(super) fn next_event(
        &mut self,
        bytes: &mut &[u8],
    ) -> Result<Option<StreamEvent>, StreamError> {
        match self {
            Self::ServerSentEvents(decoder) => {
                while let Some(event) = decoder.next(bytes) {
                    if let SseEvent::Message(it) = event.map_err(malformed)? {
                        let name = (it.event != "message").then(|| it.event.into());
                        return Ok(Some(StreamEvent {
                            name,
                            data: it.data,
                        }));
                    }
                }
                Ok(None)
            }
            Self::AwsFrames(decoder, unread) => {
                unread.extend_from_slice(std::mem::take(bytes));
                match decoder.decode_frame(unread).map_err(malformed)? {
                    DecodedFrame::Complete(frame) => event_in(&frame).map(named_by_type).map(Some),
                    DecodedFrame::Incomplete => Ok(None),
                }
            }
        }
    }

    /// What ends a last event that lacks its blank line.
    pub(super) fn padding(&self) -> &'static [u8] {
        match self {
            Self::ServerSentEvents(_) => b"\n\n",
            Self::AwsFrames(..) => b"",
        }
    }
}

fn malformed(error: impl ToString) -> StreamError {
    StreamError::Malformed(error.to_string())
}

/// Gives an event the name that it would have had from Anthropic itself.
fn named_by_type(data: String) -> StreamEvent {
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }

    let name = serde_json::from_str(&data).ok().map(|it: Typed| it.r#type);
    StreamEvent { name, data }
}

#[derive(Default, Deserialize)]
struct FramePayload {
    /// The model's event, in base64.
    bytes: Option<String>,
    #[serde(alias = "Message")]
    message: Option<String>,
}

fn event_in(frame: &Message) -> Result<String, StreamError> {
    let header = |name: &str| {
        let found = frame.headers().iter().find(|it| it.name().as_str() == name);
        Some(found?.value().as_string().ok()?.as_str())
    };
    let payload: FramePayload = serde_json::from_slice(frame.payload()).unwrap_or_default();
    if let Some(kind) = header(":exception-type").or(header(":error-code")) {
        let message = payload.message.as_deref().or(header(":error-message"));
        let error = json!({ "type": kind, "message": message.unwrap_or(kind) });
        return Ok(json!({ "type": "error", "error": error }).to_string());
    }
    let encoded = payload
        .bytes
        .ok_or_else(|| malformed("a frame holds no event"))?;
    let event = BASE64_STANDARD.decode(encoded).map_err(malformed)?;
    Ok(String::from_utf8_lossy(&event).into_owned())
}
