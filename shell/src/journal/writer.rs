//! Appends lines as the run goes.

use std::io::{self, BufWriter, Write};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Ending, SESSION_END, Tally};
use crate::wire::{ErrorCode, Failure};

const MAX_JOURNAL_BYTES: usize = 1 << 30;
/// Go Nexus marks these.
const SIDE_EFFECTS: [&str; 6] = [
    "llm.request",
    "llm.response",
    "tool.invoke",
    "tool.result",
    "hitl.requested",
    "hitl.responded",
];

pub struct Writer {
    file: BufWriter<Box<dyn Write + Send>>,
    session_id: String,
    /// Times are the start plus a monotonic interval, so they never run backwards.
    started: (Timestamp, Instant),
    lines: u64,
    bytes: usize,
    tally: Tally,
}

impl Writer {
    pub fn new(file: impl Write + Send + 'static, session_id: &str) -> Self {
        Self {
            file: BufWriter::with_capacity(32 << 10, Box::new(file)),
            session_id: session_id.to_owned(),
            started: (Timestamp::now(), Instant::now()),
            lines: 0,
            bytes: 0,
            tally: Tally::default(),
        }
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn record(&mut self, kind: &str, payload: &impl Serialize) -> Result<(), Failure> {
        self.append(
            kind,
            0,
            &serde_json::to_string(payload).map_err(|error| unwritable(error.into()))?,
        )
    }

    /// `kind` needs no escaping, and `payload` is JSON on one line.
    pub fn append(&mut self, kind: &str, depth: u32, payload: &str) -> Result<(), Failure> {
        if self.bytes + payload.len() > MAX_JOURNAL_BYTES && kind != SESSION_END {
            return Err(Failure::new(
                ErrorCode::RunFailed,
                "the journal reached its limit of 1 GiB",
            ));
        }
        let (wall, monotonic) = self.started;
        let now = wall
            .checked_add(SignedDuration::try_from(monotonic.elapsed()).unwrap_or_default())
            .unwrap_or(wall);
        self.tally.observe(kind, now, payload)?;
        self.lines += 1;
        let depth = if depth > 0 {
            format!(r#","depth":{depth}"#)
        } else {
            String::new()
        };
        let side_effect = if SIDE_EFFECTS.contains(&kind) {
            r#","side_effect":true"#
        } else {
            ""
        };
        let Self {
            lines: seq,
            session_id,
            ..
        } = self;
        let envelope = format!(
            r#"{{"seq":{seq},"ts":"{now}","type":"{kind}","session_id":"{session_id}"{depth}{side_effect},"payload":"#
        );
        self.bytes += envelope.len() + payload.len() + 2;
        [&envelope, payload, "}\n"]
            .iter()
            .try_for_each(|part| self.file.write_all(part.as_bytes()))
            .map_err(unwritable)
    }

    /// Called before each wait, so that the file is current whenever there is time to look at it.
    pub fn flush(&mut self) -> Result<(), Failure> {
        self.file.flush().map_err(unwritable)
    }

    /// Writes the last line. If the journal is incomplete, so is the run, and `ending` then says so.
    pub fn finish(mut self, ending: &mut Ending) -> Tally {
        if let Err(failure) = self.record(SESSION_END, ending).and_then(|()| self.flush()) {
            *ending = Ending::from(Err(failure));
        }
        self.tally
    }
}

fn unwritable(error: io::Error) -> Failure {
    Failure::new(
        ErrorCode::RunFailed,
        format!("cannot write the journal: {error}"),
    )
}
