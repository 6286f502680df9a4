//! Appends lines as the run goes.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use nexus_base::{Cause, Failure};
use nexus_contract::events::{Event, Kind, Place};
use nexus_contract::json;
use nexus_contract::tally::{RunSummary, Tally};

use super::blobs::{self, Stored};
use super::line::{RunEnd, SESSION_END, SESSION_START};

const MAX_BYTES: usize = 1 << 30;

pub struct Writer {
    file: BufWriter<Box<dyn Write + Send>>,
    session_id: String,
    /// Times are the start plus a monotonic interval, so they never run backwards.
    started: (Timestamp, Instant),
    lines: u64,
    /// The lines' size as a reader will hold them, with each blob wherever it is named.
    bytes: usize,
    /// The start of a line. It is kept for its room.
    envelope: String,
    blobs: Stored,
    tally: Tally,
}

impl Writer {
    /// The first line is in the buffer, so a fault of the disk shows at a later one.
    pub fn start(file: impl Write + Send + 'static, session_id: &str) -> Self {
        let mut writer = Self {
            file: BufWriter::with_capacity(32 << 10, Box::new(file)),
            session_id: session_id.to_owned(),
            started: (Timestamp::now(), Instant::now()),
            lines: 0,
            bytes: 0,
            envelope: String::new(),
            blobs: Stored::default(),
            tally: Tally::default(),
        };
        drop(writer.write_own(
            SESSION_START,
            &format!(r#"{{"session_id":"{session_id}"}}"#),
        ));
        writer
    }

    /// A writer for work whose journal nobody reads.
    pub fn discarding() -> Self {
        Self::start(io::sink(), "")
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn elapsed(&self) -> Duration {
        self.started.1.elapsed()
    }

    /// Fails if a line with this payload would pass the limit.
    pub fn admit(&self, payload: &str) -> Result<(), Failure> {
        if self.bytes + payload.len() > MAX_BYTES {
            return Err(Failure::new(
                Cause::SizeLimit,
                "the journal reached its limit of 1 GiB",
            ));
        }
        Ok(())
    }

    /// Writes an event, and gives its time. `payload` is its JSON, on one line.
    pub fn write_event(
        &mut self,
        place: Place,
        event: &Event,
        payload: &str,
    ) -> Result<Duration, Failure> {
        let at = self.started.1.elapsed();
        self.tally
            .observe(place, at, event)
            .map_err(|error| Failure::new(Cause::Internal, error.to_string()))?;
        self.append(event.kind().name(), place, at, payload)
            .map(|()| at)
    }

    /// Writes one of the shell's own lines: an effect, or the start or the end.
    pub fn write_own(&mut self, kind: &'static str, payload: &str) -> Result<(), Failure> {
        let at = self.started.1.elapsed();
        self.tally.mark(at);
        self.append(kind, Place::default(), at, payload)
    }

    fn append(
        &mut self,
        kind: &'static str,
        place: Place,
        at: Duration,
        payload: &str,
    ) -> Result<(), Failure> {
        let Some((rest, new)) = self.blobs.take_out(payload) else {
            return self.write_line(kind, place, at, "", payload);
        };
        for blob in new {
            self.write_line(blobs::KIND, Place::default(), at, "", &json::to_text(&blob))?;
        }
        self.bytes += payload.len() - rest.len();
        self.write_line(kind, place, at, r#","has_blobs":true"#, &rest)
    }

    /// Writes a line. `more` is further fields of the envelope.
    fn write_line(
        &mut self,
        kind: &'static str,
        place: Place,
        at: Duration,
        more: &str,
        payload: &str,
    ) -> Result<(), Failure> {
        let (wall, _) = self.started;
        let ts = wall
            .checked_add(SignedDuration::try_from(at).unwrap_or_default())
            .unwrap_or(wall);
        self.lines += 1;
        let Self {
            lines: seq,
            session_id,
            envelope,
            ..
        } = self;
        envelope.clear();
        // Writing to a string cannot fail.
        let _ = write!(
            envelope,
            r#"{{"seq":{seq},"ts":"{ts}","type":"{kind}","session_id":"{session_id}""#
        );
        for (name, number) in [("conversation", place.conversation), ("depth", place.depth)] {
            if number > 0 {
                let _ = write!(envelope, r#","{name}":{number}"#);
            }
        }
        if Kind::named(kind).is_some_and(Kind::is_side_effect) {
            envelope.push_str(r#","side_effect":true"#);
        }
        envelope.extend([more, r#","payload":"#]);
        for part in [envelope.as_str(), &json::escape_line_breaks(payload), "}\n"] {
            self.bytes += part.len();
            self.file
                .write_all(part.as_bytes())
                .map_err(|error| unwritable(&error))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        self.file.flush().map_err(|error| unwritable(&error))
    }

    /// Writes the last line. If the journal is incomplete, so is the run, and the end then says so.
    pub fn finish(mut self, end: RunEnd) -> (RunSummary, RunEnd) {
        let end = match self
            .write_own(SESSION_END, &json::to_text(&end))
            .and_then(|()| self.flush())
        {
            Ok(()) => end,
            Err(failure) => RunEnd::from(Err(failure)),
        };
        (self.tally.into_summary(), end)
    }
}

fn unwritable(error: &io::Error) -> Failure {
    Failure::host_fault("cannot write the journal", error)
}
