//! The journal: one JSON line for each event and each effect of a run. It is the source of the
//! response's calls, tokens and latency, and it is all that a replay needs.

mod header;
mod legacy;
pub mod measure;
mod reader;
mod tally;
mod writer;

pub use header::{FORMAT, Header, Provenance};
use jiff::Timestamp;
pub use reader::{Journal, read_own};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
pub use tally::Tally;
pub use writer::Writer;

use crate::wire::Failure;

pub const HEADER_FILE: &str = "header.json";
pub const EVENTS_FILE: &str = "events.jsonl";

pub const SESSION_START: &str = "io.session.start";
pub const SESSION_END: &str = "io.session.end";

#[derive(Clone, Deserialize)]
pub struct Line {
    #[serde(default)]
    pub seq: u64,
    #[serde(default)]
    pub ts: Timestamp,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub depth: u32,
    payload: Option<Box<RawValue>>,
}

impl Line {
    pub fn new(seq: u64, ts: Timestamp, kind: &str, depth: u32, payload: &RawValue) -> Self {
        Self {
            seq,
            ts,
            kind: kind.to_owned(),
            depth,
            payload: Some(payload.to_owned()),
        }
    }

    pub fn payload(&self) -> &str {
        self.payload.as_deref().map_or("{}", RawValue::get)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.payload())
    }

    pub fn is_effect(&self) -> bool {
        self.kind.starts_with("effect.")
    }
}

/// The payload of an `effect.*` line.
#[derive(Serialize, Deserialize)]
pub struct Effect<Call, Outcome> {
    pub call: Call,
    pub result: Outcome,
}

/// The payload of the last line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ending {
    pub answer: String,
    pub error: Option<Failure>,
    /// The shell ended the run, wherever the engine happened to be.
    pub stopped: bool,
}

impl From<crate::wasm::Ended<String>> for Ending {
    fn from(ended: crate::wasm::Ended<String>) -> Self {
        let stopped = ended.is_err();
        match ended.flatten() {
            Ok(answer) => Self {
                answer,
                error: None,
                stopped,
            },
            Err(failure) => Self {
                answer: String::new(),
                error: Some(failure),
                stopped,
            },
        }
    }
}

/// Whole milliseconds from one line to a later one.
pub fn millis_between(earlier: Timestamp, later: Timestamp) -> u64 {
    u64::try_from(later.duration_since(earlier).as_millis()).unwrap_or(0)
}
