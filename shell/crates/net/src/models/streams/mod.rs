//! Joins a streamed reply into the one body that the server would have sent in its place.
//!
//! The shell does this, and not the engine, because a key that a server echoes may be split over
//! two events. Only the joined text can be scrubbed. It is also a fraction of the size to record.

mod chat;
mod framing;
mod gemini;
mod joiner;
mod messages;
mod responses;

use nexus_base::clip;
use nexus_contract::json;
use nexus_record::effects::http::Api;
use serde_json::{Value, json};

pub use self::framing::{Framing, StreamEvent};
use self::joiner::Joiner;
pub use self::joiner::StreamError;

/// The last line of a Chat Completions stream. Gateways add it to the other kinds too.
const DONE: &str = "[DONE]";

/// Follows a reply as it comes in.
pub trait Listener: Send {
    /// These access tokens were fetched for the call, which is about to be sent.
    fn learn(&mut self, _tokens: &[String]) {}

    /// Some bytes have come.
    fn hear(&mut self) {}

    /// `is_last` is whether the event completes the reply.
    fn take(&mut self, _event: StreamEvent, _is_last: bool) {}

    /// Whether a stream is whole if it lacks only `[DONE]`.
    fn forgives_endings(&self) -> bool {
        false
    }
}

impl Listener for () {}

/// A stream that is being read.
pub struct Stream {
    framing: Framing,
    joiner: Box<dyn AnyJoiner>,
}

/// A [`Joiner`] that parses its own events.
trait AnyJoiner: Send {
    fn add_text(&mut self, data: &str) -> Result<Option<Value>, StreamError>;
    fn end(&mut self, said_done: bool) -> Result<Value, StreamError>;
    fn billed(&self) -> Option<(&'static str, Value)>;
}

impl<J: Joiner> AnyJoiner for J {
    fn add_text(&mut self, data: &str) -> Result<Option<Value>, StreamError> {
        let malformed = |error| StreamError::Malformed(format!("{error}: {}", clip(data)));
        match data {
            "" => Ok(None),
            DONE => self.finish(true).map(Some),
            _ => Ok(self.add(json::from_python(data).map_err(malformed)?)),
        }
    }

    fn end(&mut self, said_done: bool) -> Result<Value, StreamError> {
        self.finish(said_done)
    }

    fn billed(&self) -> Option<(&'static str, Value)> {
        self.usage()
    }
}

impl Stream {
    pub fn new(api: Api, framing: Framing) -> Self {
        let joiner: Box<dyn AnyJoiner> = match api {
            Api::ChatCompletions => Box::<chat::ChatJoiner>::default(),
            Api::Responses => Box::<responses::ResponsesJoiner>::default(),
            Api::Messages => Box::<messages::MessagesJoiner>::default(),
            Api::Gemini => Box::<gemini::GeminiJoiner>::default(),
        };
        Self { framing, joiner }
    }

    /// Gives the whole body once these bytes end the stream.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        listener: &mut dyn Listener,
    ) -> Result<Option<String>, StreamError> {
        while let Some(event) = self.framing.next_event(&mut bytes)? {
            let body = self.joiner.add_text(&event.meaning())?;
            listener.take(event, body.is_some());
            if let Some(body) = body {
                return Ok(Some(body.to_string()));
            }
        }
        Ok(None)
    }

    /// Gives the joined body, once no more bytes will come.
    pub fn finish(&mut self, listener: &mut dyn Listener) -> Result<String, StreamError> {
        if let Some(body) = self.push(self.framing.padding(), listener)? {
            return Ok(body);
        }
        let body = match self.joiner.end(false) {
            Err(StreamError::Lacks(_)) if listener.forgives_endings() => self.joiner.end(true),
            ended => ended,
        };
        Ok(body?.to_string())
    }

    /// The usage that it has reported, as the body of a reply that failed.
    pub fn billed(&self) -> Option<String> {
        let (name, usage) = self.joiner.billed()?;
        Some(json!({ "error": "it broke", name: usage }).to_string())
    }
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
        Ok(serde_json::from_str(&join(api, &text)?).unwrap())
    }

    fn join(api: Api, text: &str) -> Result<String, StreamError> {
        let mut stream = Stream::new(api, Framing::of("text/event-stream", b"").unwrap());
        let ended = text
            .bytes()
            .find_map(|byte| stream.push(&[byte], &mut ()).transpose());
        ended.unwrap_or_else(|| stream.finish(&mut ()))
    }

    #[test]
    fn every_spelling_of_an_event_is_read() {
        let text = "\u{feff}: ping\r\n\r\nevent: x\r\ndata:{\"choices\":\r\ndata: [{\"delta\":{\"content\":\"茶\"},\"finish_reason\":\"stop\"}]}\r\rdata:\n\ndata: [DONE]";
        let body = join(Api::ChatCompletions, text);
        assert!(body.unwrap().contains(r#""content":"茶""#));
    }

    #[test]
    fn an_event_that_is_not_json_is_no_silent_gap() {
        let result = joined(Api::ChatCompletions, &[json!("{\"choi"), json!(DONE)]);
        assert!(matches!(result, Err(StreamError::Malformed(_))));
    }
}
