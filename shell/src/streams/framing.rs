//! Where one event of a stream ends and the next begins.

use std::io::BufRead;
use std::num::NonZeroUsize;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nexus_contract::json;
use serde::Deserialize;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use super::StreamError;

/// The data of each event.
pub type Events<'a> = dyn Iterator<Item = Result<String, StreamError>> + 'a;

#[derive(Clone, Copy)]
pub enum Framing {
    ServerSentEvents,
    /// Bedrock's binary frames, each around one of the model's own events.
    AwsFrames,
}

impl Framing {
    /// `None` for a body in one piece, which a server may send even to a request for a stream.
    /// Gateways label bodies carelessly, so how it starts counts for more than its type.
    pub fn of(content_type: &str, start: &[u8]) -> Option<Self> {
        let start = start.trim_ascii_start();
        if start.starts_with(b"{") {
            None
        } else if content_type.starts_with("application/vnd.amazon.eventstream") {
            Some(Self::AwsFrames)
        } else if content_type.starts_with("text/event-stream")
            || ["data:", "event:", ":"]
                .iter()
                .any(|it| start.starts_with(it.as_bytes()))
        {
            Some(Self::ServerSentEvents)
        } else {
            None
        }
    }

    pub(super) fn events<'a>(self, body: &'a mut dyn BufRead) -> Box<Events<'a>> {
        match self {
            Self::ServerSentEvents => {
                // The reader limits the size. The padding ends a last event that lacks its blank line.
                let mut decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
                let mut padded = std::io::Read::chain(body, &b"\n\n"[..]);
                Box::new(std::iter::from_fn(move || {
                    next_event(&mut decoder, &mut padded).transpose()
                }))
            }
            Self::AwsFrames => {
                let (mut decoder, mut unread) = (MessageFrameDecoder::new(), Vec::new());
                Box::new(std::iter::from_fn(move || {
                    next_frame(&mut decoder, &mut unread, body).transpose()
                }))
            }
        }
    }
}

fn malformed(error: impl ToString) -> StreamError {
    StreamError::Malformed(error.to_string())
}

fn next_event(
    decoder: &mut SseDecoder,
    body: &mut dyn BufRead,
) -> Result<Option<String>, StreamError> {
    loop {
        let mut unread = body.fill_buf()?;
        let available = unread.len();
        if available == 0 {
            return Ok(None);
        }
        let event = decoder.next(&mut unread);
        let used = available - unread.len();
        body.consume(used);
        if let Some(SseEvent::Message(message)) = event.transpose().map_err(malformed)? {
            let is_error = message.event == "error";
            return Ok(Some(if is_error {
                as_error(message.data)
            } else {
                message.data
            }));
        }
    }
}

/// An event that is named `error` is one, whatever its data.
fn as_error(data: String) -> String {
    match json::from_python(&data).unwrap_or(Value::String(data)) {
        event if !event["error"].is_null() => event,
        error => json!({ "error": error }),
    }
    .to_string()
}

#[derive(Default, Deserialize)]
struct FramePayload {
    /// The model's event, in base64.
    bytes: Option<String>,
    #[serde(alias = "Message")]
    message: Option<String>,
}

fn next_frame(
    decoder: &mut MessageFrameDecoder,
    unread: &mut Vec<u8>,
    body: &mut dyn BufRead,
) -> Result<Option<String>, StreamError> {
    let frame = loop {
        let mut rest = unread.as_slice();
        let decoded = decoder.decode_frame(&mut rest).map_err(malformed)?;
        unread.drain(..unread.len() - rest.len());
        if let DecodedFrame::Complete(frame) = decoded {
            break frame;
        }
        let arrived = body.fill_buf()?;
        let length = arrived.len();
        if length == 0 {
            return Ok(None);
        }
        unread.extend_from_slice(arrived);
        body.consume(length);
    };
    let header = |name: &str| {
        let found = frame.headers().iter().find(|it| it.name().as_str() == name);
        Some(found?.value().as_string().ok()?.as_str())
    };
    let payload: FramePayload = serde_json::from_slice(frame.payload()).unwrap_or_default();
    if let Some(kind) = header(":exception-type").or(header(":error-code")) {
        let message = payload.message.as_deref().or(header(":error-message"));
        let error = json!({ "type": kind, "message": message.unwrap_or(kind) });
        return Ok(Some(json!({ "type": "error", "error": error }).to_string()));
    }
    let encoded = payload
        .bytes
        .ok_or_else(|| malformed("a frame holds no event"))?;
    let event = BASE64_STANDARD.decode(encoded).map_err(malformed)?;
    Ok(Some(String::from_utf8_lossy(&event).into_owned()))
}
