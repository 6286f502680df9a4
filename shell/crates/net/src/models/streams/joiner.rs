//! What the four APIs' ways of joining a stream share.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub type Object = Map<String, Value>;

#[derive(Debug)]
pub enum StreamError {
    Malformed(String),
    /// The body ended before the stream did.
    Unended,
    /// The stream has only one of its two marks of an ending, and lacks this one.
    Lacks(&'static str),
}

/// One API's way to assemble its events.
pub trait Joiner: Send {
    type Event: DeserializeOwned;

    /// Gives the whole body once this event ends the stream.
    fn add(&mut self, event: Self::Event) -> Option<Value>;

    /// Gives the joined body, once no more events will come. `said_done` is whether the server sent `[DONE]`.
    fn finish(&mut self, said_done: bool) -> Result<Value, StreamError>;

    /// The usage so far, and the name that it has in a reply.
    fn usage(&self) -> Option<(&'static str, Value)>;
}

/// The body of a reply that failed after its 200. What was billed until then still counts.
pub fn failure(error: Value, usage: Option<&Value>) -> Value {
    json!({ "error": error, "usage": usage })
}

/// Adds a fragment to the text in `whole`, or begins that text.
pub fn append(whole: &mut Value, fragment: String) {
    match whole {
        Value::String(text) => text.push_str(&fragment),
        _ => *whole = fragment.into(),
    }
}

/// Takes the latest value of each field. One that is null or empty has not changed.
pub fn overwrite(whole: &mut Object, latest: Object) {
    let fields = latest.into_iter();
    whole.extend(fields.filter(|(_, value)| !value.is_null() && *value != ""));
}
