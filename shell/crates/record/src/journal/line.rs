//! One line of a stored journal.

use std::time::Duration;

use jiff::Timestamp;
use nexus_base::{EngineResult, Failure};
use nexus_contract::duration::millis;
use nexus_contract::events::{Event, Kind, Place};
use nexus_contract::tally::{RunSummary, Tally};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::effects;

pub const SESSION_START: &str = "io.session.start";
pub const SESSION_END: &str = "io.session.end";
/// The kind of the line that tells how an agent program ended.
pub const PROGRAM_EXIT: &str = "program.exit";

#[derive(Clone, Deserialize)]
pub struct Line {
    /// Its number in the file. The lines that an older format's one line becomes all have that one's.
    #[serde(default)]
    pub seq: u64,
    #[serde(default)]
    pub ts: Timestamp,
    /// Its kind, which is any text, since Go Nexus has kinds that we lack.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub conversation: u32,
    #[serde(default)]
    pub depth: u32,
    /// Whether its payload in the file names blobs by their hashes.
    #[serde(default)]
    pub has_blobs: bool,
    pub payload: Option<Box<RawValue>>,
}

impl Line {
    pub fn payload(&self) -> &str {
        self.payload.as_deref().map_or("{}", RawValue::get)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.payload())
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    /// Its event, or `None` for any line that is not a well-formed event of the engine's.
    pub fn event(&self) -> Option<Event> {
        Event::parse(Kind::named(&self.kind)?, self.payload()).ok()
    }

    pub fn is_effect(&self) -> bool {
        self.kind.starts_with(effects::KIND_PREFIX)
    }

    pub fn time_since(&self, earlier: &Self) -> Duration {
        between(earlier.ts, self.ts)
    }
}

/// The payload of the last line.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunEnd {
    pub answer: String,
    pub error: Option<Failure>,
    /// The shell ended the run, wherever the engine happened to be.
    pub stopped: bool,
    /// A model call was in flight, so its cost is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cuts_call_short: bool,
}

impl From<EngineResult<String>> for RunEnd {
    fn from(result: EngineResult<String>) -> Self {
        let stopped = result.is_err();
        let (answer, error) = match result.flatten() {
            Ok(answer) => (answer, None),
            Err(failure) => (String::new(), Some(failure)),
        };
        Self {
            answer,
            error,
            stopped,
            cuts_call_short: false,
        }
    }
}

impl RunEnd {
    /// How a run ended, or `None` for a journal of Go Nexus's, which has none.
    pub fn of(lines: &[Line]) -> Option<Self> {
        lines.last()?.parse().ok()
    }

    /// Gives the run's result, and tells the summary what its events cannot.
    pub fn into_result(self, summary: &mut RunSummary) -> Result<String, Failure> {
        if self.cuts_call_short {
            summary.bill.add_unknown();
        }
        self.error.map_or(Ok(self.answer), Err)
    }
}

/// What the writer tallied as it wrote these lines. `Err` names a line that it cannot have written.
pub fn summarize(lines: &[Line]) -> Result<RunSummary, String> {
    let mut tally = Tally::default();
    for line in lines {
        let at = line.time_since(&lines[0]);
        tally.mark(at);
        if let Some(kind) = Kind::named(&line.kind) {
            let event = Event::parse(kind, line.payload()).map_err(|error| {
                format!(
                    "line {}: a {} event is malformed: {error}",
                    line.seq, line.kind
                )
            })?;
            let place = Place {
                conversation: line.conversation,
                depth: line.depth,
            };
            tally
                .observe(place, at, &event)
                .map_err(|error| format!("line {}: {error}", line.seq))?;
        }
    }
    Ok(tally.into_summary())
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// Whole milliseconds from one moment to a later one.
pub fn millis_between(earlier: Timestamp, later: Timestamp) -> u64 {
    millis(between(earlier, later))
}
