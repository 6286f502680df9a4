//! All that the engine says: events, warnings, its answer and the config to store. None of it
//! leaves with a key in it.

use nexus_base::{Cause, Failure, Warnings};
use nexus_contract::events::{Event, Kind};
use nexus_contract::json;
use nexus_contract::secrets::Secrets;
use nexus_record::journal::RunEnd;
use serde::Serialize;

use crate::rules::broken_rule;

const MAX_INLINE_KEYS: usize = 256;
/// Stands for one of the operator's keys in a stored config, where brackets could start a list.
const REDACTED_IN_YAML: &str = "REDACTED";

pub struct Reporter {
    pub secrets: Secrets,
    warnings: Warnings,
    snapshot: Snapshot,
}

/// The form in which the config may be stored.
enum Snapshot {
    /// The engine never parsed it, so it may hold keys.
    Unsafe,
    AsGiven,
    Redacted(String),
}

/// An event of one of the engine's own kinds, whose payload is on one line. So the engine cannot forge
/// the shell's lines.
pub struct CheckedEvent {
    pub event: Event,
    /// Valid JSON, since `event` was parsed from it.
    pub payload: String,
}

impl Reporter {
    pub fn new(warnings: Warnings) -> Self {
        Self {
            secrets: Secrets::default(),
            warnings,
            snapshot: Snapshot::Unsafe,
        }
    }

    pub fn check_event(&self, kind: &str, payload: String) -> Result<CheckedEvent, Failure> {
        let malformed = || broken_rule("sent a malformed event");
        if memchr::memchr2(b'\n', b'\r', payload.as_bytes()).is_some() {
            return Err(malformed());
        }
        let payload = self.secrets.scrubbed_json(payload);
        let event = Kind::named(kind)
            .and_then(|kind| Event::parse(kind, &payload).ok())
            .ok_or_else(malformed)?;
        Ok(CheckedEvent { event, payload })
    }

    pub fn to_json(&self, value: &impl Serialize) -> String {
        self.secrets.scrubbed_json(json::to_text(value))
    }

    pub fn warn(&mut self, message: &str) {
        self.warnings.write(&self.secrets.scrub(message));
    }

    pub fn scrub(&self, text: &mut String) {
        *text = self.secrets.scrub(text).into_owned();
    }

    pub fn scrub_failure(&self, failure: Failure) -> Failure {
        Failure::new(failure.cause, self.secrets.scrub(&failure.message))
    }

    pub fn scrub_end(&self, end: RunEnd) -> RunEnd {
        RunEnd {
            answer: self.secrets.scrub(&end.answer).into_owned(),
            error: end.error.map(|failure| self.scrub_failure(failure)),
            ..end
        }
    }

    pub fn accept_snapshot(
        &mut self,
        redacted: Option<String>,
        keys: &[String],
    ) -> Result<(), Failure> {
        if !matches!(self.snapshot, Snapshot::Unsafe) {
            return Err(broken_rule("sent a second snapshot"));
        }
        if keys.len() > MAX_INLINE_KEYS {
            return Err(Failure::new(
                Cause::Config,
                format!("engine boot: a config may hold {MAX_INLINE_KEYS} API keys at most"),
            ));
        }
        keys.iter().for_each(|key| self.secrets.add(key));
        self.snapshot = redacted.map_or(Snapshot::AsGiven, Snapshot::Redacted);
        Ok(())
    }

    pub fn storable_config(&self, given: &str) -> Option<String> {
        let config = match &self.snapshot {
            Snapshot::Unsafe => return None,
            Snapshot::AsGiven => given,
            Snapshot::Redacted(copy) => copy,
        };
        Some(self.secrets.replace(config, REDACTED_IN_YAML).into_owned())
    }
}
