//! Walks a recording beside the engine: checks each binding step, and answers each effect.

use std::sync::Arc;

use nexus_contract::events::{Event, LlmRequest};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use super::compare::{essence, first_difference, is_binding};
use crate::journal::{Effect, Ending, Journal, Line};
use crate::wasm::Ended;
use crate::wire::{ErrorCode, Failure};

/// A replay may drift from its recording in events that bind nothing, but not without end.
const SPARE_BYTES: usize = 64 << 20;

pub struct Cursor {
    recording: Arc<Journal>,
    name: String,
    /// The indexes of the binding lines.
    steps: Vec<usize>,
    taken: usize,
    /// For a run that the shell stopped: how many events are still to come after the last step.
    until_stop: Option<usize>,
    observed: Vec<Line>,
    bytes_left: usize,
    divergence: Option<Failure>,
}

impl Cursor {
    pub(super) fn new(recording: Arc<Journal>, name: &str, stopped: bool) -> Self {
        let lines = &recording.lines;
        let steps: Vec<_> = (0..lines.len())
            .filter(|index| is_binding(&lines[*index].kind, lines[*index].payload()))
            .collect();
        // The first and the last line are the shell's own.
        let until_stop =
            stopped.then(|| lines.len().saturating_sub(steps.last().unwrap_or(&0) + 2));
        let bytes_left = SPARE_BYTES
            + lines
                .iter()
                .map(|line| weight(line.payload()))
                .sum::<usize>();
        let observed = lines.iter().take(1).cloned().collect();
        Self {
            recording,
            name: name.to_owned(),
            steps,
            taken: 0,
            until_stop,
            observed,
            bytes_left,
            divergence: None,
        }
    }

    /// How many of the recorded lines have been passed.
    pub(super) fn position(&self) -> usize {
        self.steps
            .get(self.taken)
            .copied()
            .unwrap_or(self.recording.lines.len())
    }

    fn is_exhausted(&self) -> bool {
        self.taken == self.steps.len()
    }

    pub(super) fn has_reached_the_stop(&self) -> bool {
        self.is_exhausted() && self.until_stop == Some(0)
    }

    pub fn event(&mut self, kind: &str, depth: u32, payload: &RawValue) -> Result<(), Failure> {
        if is_binding(kind, payload.get()) {
            let index = self.step(kind)?;
            let recorded = self.recording.lines[index].payload();
            if recorded != payload.get()
                && let Some(difference) =
                    first_difference(&essence(kind, recorded), &essence(kind, payload.get()))
            {
                return Err(self.diverge(&difference));
            }
            self.taken += 1;
        } else if self.is_exhausted() {
            self.until_stop = self.until_stop.map(|left| left.saturating_sub(1));
        }
        match self.bytes_left.checked_sub(weight(payload.get())) {
            Some(left) => self.bytes_left = left,
            None => return Err(self.diverge("the run emits far more events than were recorded")),
        }
        self.observed.push(Line::new(
            self.observed.len() as u64 + 1,
            self.recording.header.created_at,
            kind,
            depth,
            payload,
        ));
        self.stop_if_due()
    }

    pub fn effect<T: DeserializeOwned>(
        &mut self,
        kind: &str,
        call: &impl Serialize,
    ) -> Result<T, Failure> {
        let index = self.step(kind)?;
        let line = &self.recording.lines[index];
        let recorded = line
            .parse::<Effect<serde_json::Value, IgnoredAny>>()
            .map(|effect| effect.call)
            .unwrap_or_default();
        let result =
            match first_difference(&recorded, &serde_json::to_value(call).unwrap_or_default()) {
                Some(difference) => Err(difference),
                None => line
                    .parse::<Effect<IgnoredAny, T>>()
                    .map_err(|error| format!("the line is malformed: {error}")),
            };
        let result = result.map_err(|cause| self.diverge(&cause))?.result;
        self.taken += 1;
        self.stop_if_due().map(|()| result)
    }

    /// The next recorded step, which must be of this kind.
    fn step(&mut self, kind: &str) -> Result<usize, Failure> {
        match self.steps.get(self.taken) {
            Some(index) if self.recording.lines[*index].kind == kind => Ok(*index),
            None if self.until_stop.is_some() => Err(stop()),
            _ => Err(self.diverge(&format!("the run now goes on with {kind}"))),
        }
    }

    fn stop_if_due(&self) -> Result<(), Failure> {
        if self.has_reached_the_stop() {
            Err(stop())
        } else {
            Ok(())
        }
    }

    fn diverge(&mut self, difference: &str) -> Failure {
        let (lines, name) = (&self.recording.lines, &self.name);
        let through = lines.len().min(self.position() + 1);
        let model_calls = lines[..through]
            .iter()
            .filter(|line| line.kind == LlmRequest::KIND)
            .count();
        let kind = lines
            .get(through.saturating_sub(1))
            .map_or("", |line| &line.kind);
        let message = format!(
            "replay diverged from {name} at step {model_calls} (journal line {through}, {kind}): {difference}"
        );
        self.divergence
            .insert(Failure::new(ErrorCode::RunFailed, message))
            .clone()
    }

    /// Whether the engine's end is the recorded one. An error's wording is ours, so only its code counts.
    pub(super) fn judge(&mut self, ended: Ended<String>, recorded: &Ending) -> Result<(), Failure> {
        if let Some(divergence) = &self.divergence {
            return Err(divergence.clone());
        }
        if self.is_exhausted() && recorded.stopped {
            return Ok(());
        }
        match (ended?, &recorded.error) {
            (Ok(answer), None) if self.is_exhausted() && answer == recorded.answer => Ok(()),
            (Err(now), Some(then)) if self.is_exhausted() && now.code == then.code => Ok(()),
            (Ok(answer), _) => Err(self.diverge(&format!(
                "the run now ends, with the answer {:?}",
                crate::stderr::one_line(&answer)
            ))),
            (Err(now), _) => Err(self.diverge(&format!("the run now ends, with {now}"))),
        }
    }

    pub(super) fn into_observed(mut self) -> Vec<Line> {
        self.observed.extend(self.recording.lines.last().cloned());
        self.observed
    }
}

fn weight(payload: &str) -> usize {
    payload.len() + size_of::<Line>()
}

/// Unwinds the engine. `judge` then puts the recorded ending in its place.
fn stop() -> Failure {
    Failure::new(ErrorCode::Timeout, "the recording stops here")
}
