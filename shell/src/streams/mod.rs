//! Joins a streamed reply into the one body that the server would have sent in its place.
//!
//! The shell does this, and not the engine, because a key that a server echoes may be split over
//! two events. Only the joined text can be scrubbed. It is also a fraction of the size to record.

mod chat;
mod framing;
mod gemini;
mod messages;
mod responses;

use std::io::{self, BufRead};

pub use framing::Framing;
use nexus_contract::json;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::effects::http::Api;
use crate::text::clip;

/// The last line of a Chat Completions stream. Gateways add it to the other kinds too.
const DONE: &str = "[DONE]";

type Object = Map<String, Value>;

#[derive(Debug)]
pub enum StreamError {
    Io(io::Error),
    Malformed(String),
    /// The body ended before the stream did.
    Unended,
    /// The stream has only one of its two marks of an ending, and lacks this one.
    Lacks(&'static str),
}

#[derive(Debug)]
pub struct Broken {
    pub cause: StreamError,
    /// The usage that it had reported, as the body of a reply that failed.
    pub billed: Option<String>,
}

impl From<io::Error> for StreamError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// One API's way to assemble its events.
trait Joiner: Default {
    type Event: DeserializeOwned;

    /// Gives the whole body once this event ends the stream.
    fn add(&mut self, event: Self::Event) -> Option<Value>;

    /// No more events will come. `said_done` is whether the server sent [`DONE`].
    fn finish(&mut self, said_done: bool) -> Result<Value, StreamError>;

    /// The usage so far, and the name that it has in a reply.
    fn usage(&self) -> Option<(&'static str, Value)>;
}

/// Reads up to the stream's ending, and no further.
pub fn join(api: Api, framing: Framing, body: &mut dyn BufRead) -> Result<String, Broken> {
    let events = &mut *framing.events(body);
    let joined = match api {
        Api::ChatCompletions => join_with::<chat::ChatJoiner>(events),
        Api::Responses => join_with::<responses::ResponsesJoiner>(events),
        Api::Messages => join_with::<messages::MessagesJoiner>(events),
        Api::Gemini => join_with::<gemini::GeminiJoiner>(events),
    };
    joined.map(|body| body.to_string())
}

fn join_with<J: Joiner>(events: &mut framing::Events) -> Result<Value, Broken> {
    let mut joiner = J::default();
    feed(&mut joiner, events).map_err(|cause| {
        let billed = joiner
            .usage()
            .map(|(name, usage)| json!({ "error": "it broke", name: usage }).to_string());
        Broken { cause, billed }
    })
}

fn feed(joiner: &mut impl Joiner, events: &mut framing::Events) -> Result<Value, StreamError> {
    for data in events {
        let event = match data?.trim() {
            "" => continue,
            DONE => return joiner.finish(true),
            data => json::from_python(data)
                .map_err(|error| StreamError::Malformed(format!("{error}: {}", clip(data))))?,
        };
        if let Some(body) = joiner.add(event) {
            return Ok(body);
        }
    }
    joiner.finish(false)
}

/// The body of a reply that failed after its 200. What was billed until then still counts.
fn failure(error: Value, usage: Option<&Value>) -> Value {
    json!({ "error": error, "usage": usage })
}

/// Adds a fragment to the text in `whole`, or begins that text.
fn append(whole: &mut Value, fragment: String) {
    match whole {
        Value::String(text) => text.push_str(&fragment),
        _ => *whole = fragment.into(),
    }
}

/// Takes the latest value of each field. One that is null or empty has not changed.
fn overwrite(whole: &mut Object, latest: Object) {
    let fields = latest.into_iter();
    whole.extend(fields.filter(|(_, value)| !value.is_null() && *value != ""));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joins the events, which arrive a byte at a time.
    pub fn joined(api: Api, events: &[Value]) -> Result<Value, StreamError> {
        let lines = events.iter().map(|event| match event {
            Value::String(raw) => format!("data: {raw}\n\n"),
            event => format!("data: {event}\n\n"),
        });
        let text: String = lines.collect();
        let mut body = io::BufReader::with_capacity(1, text.as_bytes());
        let body = join(api, Framing::ServerSentEvents, &mut body).map_err(|it| it.cause)?;
        Ok(serde_json::from_str(&body).unwrap())
    }

    #[test]
    fn every_spelling_of_an_event_is_read() {
        let text = "\u{feff}: ping\r\n\r\nevent: x\r\ndata:{\"choices\":\r\ndata: [{\"delta\":{\"content\":\"茶\"},\"finish_reason\":\"stop\"}]}\r\rdata:\n\ndata: [DONE]";
        let body = join(
            Api::ChatCompletions,
            Framing::ServerSentEvents,
            &mut text.as_bytes(),
        );
        assert!(body.unwrap().contains(r#""content":"茶""#));
    }

    #[test]
    fn an_event_that_is_not_json_is_no_silent_gap() {
        let result = joined(Api::ChatCompletions, &[json!("{\"choi"), json!(DONE)]);
        assert!(matches!(result, Err(StreamError::Malformed(_))));
    }
}
