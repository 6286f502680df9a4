//! Answers the engine's effects from a recording, and checks each binding step against it.

use std::sync::Arc;
use std::time::Duration;

use nexus_base::{Cause, EngineResult, Failure, stderr};
use nexus_contract::events::{Kind, Place};
use nexus_record::effects::{Effect, EffectRecord, OPTIONAL_KINDS};
use nexus_record::journal::{Journal, Line, RunEnd, format_2};
use nexus_record::{compared_parts, first_difference, is_binding, is_same_text};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::reporter::{CheckedEvent, Reporter};

/// A replay may drift from its recording in events that bind nothing, but not without end.
const SPARE_BYTES: usize = 64 << 20;

pub struct ReplayHost {
    pub reporter: Reporter,
    recording: Arc<Journal>,
    name: String,
    /// The indexes of the lines that the run must repeat, in order.
    steps: Vec<usize>,
    steps_taken: usize,
    /// The index of the line after the last one that was used.
    unread: usize,
    /// For a run that the shell stopped: how many events are still to come after the last step.
    until_stop: Option<usize>,
    observed: Vec<Line>,
    bytes_left: usize,
    divergence: Option<Failure>,
    /// The divergence is a line that no engine could have caused.
    pub met_damage: bool,
}

fn is_step(line: &Line) -> bool {
    match line.event() {
        Some(event) => is_binding(&event),
        None => line.is_effect() && !OPTIONAL_KINDS.contains(&line.kind.as_str()),
    }
}

impl ReplayHost {
    /// A host for one replay. `name` says where the recording is, for messages.
    pub fn new(recording: Arc<Journal>, name: &str, stopped: bool, reporter: Reporter) -> Self {
        let lines = &recording.lines;
        let steps: Vec<_> = (0..lines.len())
            .filter(|index| is_step(&lines[*index]))
            .collect();
        let after_steps = &lines[steps.last().map_or(0, |last| last + 1)..];
        let closing_events = after_steps
            .iter()
            .filter(|line| Kind::named(&line.kind).is_some())
            .count();
        Self {
            reporter,
            name: name.to_owned(),
            steps,
            steps_taken: 0,
            unread: 0,
            until_stop: stopped.then_some(closing_events),
            // The first and the last line are the shell's own.
            observed: lines.iter().take(1).cloned().collect(),
            bytes_left: SPARE_BYTES
                + lines
                    .iter()
                    .map(|line| weight(line.payload()))
                    .sum::<usize>(),
            divergence: None,
            met_damage: false,
            recording,
        }
    }

    /// How many of the recorded lines have been passed.
    pub fn lines_matched(&self) -> usize {
        self.steps
            .get(self.steps_taken)
            .copied()
            .unwrap_or(self.recording.lines.len())
    }

    fn is_exhausted(&self) -> bool {
        self.steps_taken == self.steps.len()
    }

    pub fn has_reached_the_stop(&self) -> bool {
        self.is_exhausted() && self.until_stop == Some(0)
    }

    /// Gives the recorded time of the event, or of the last step before it.
    pub fn emit(
        &mut self,
        place: Place,
        CheckedEvent { event, payload }: CheckedEvent,
    ) -> Result<Duration, Failure> {
        let kind = event.kind().name();
        if is_binding(&event) {
            let index = self.next_step(kind)?;
            let recorded = &self.recording.lines[index];
            let aligned = |then| format_2::align(&self.recording.header, then, &event);
            let then = || recorded.event().map(|then| compared_parts(&aligned(then)));
            if recorded.payload() != payload
                && let Some(difference) =
                    first_difference(&then().unwrap_or_default(), &compared_parts(&event))
            {
                return Err(self.diverge(&difference));
            }
            self.take_step();
        } else if self.is_exhausted() {
            self.until_stop = self.until_stop.map(|left| left.saturating_sub(1));
        }
        match self.bytes_left.checked_sub(weight(&payload)) {
            Some(left) => self.bytes_left = left,
            None => return Err(self.diverge("the run emits far more events than were recorded")),
        }
        let first = &self.recording.lines[0];
        let latest = &self.recording.lines[self.unread.saturating_sub(1)];
        self.observed.push(Line {
            seq: self.observed.len() as u64 + 1,
            ts: latest.ts,
            kind: kind.to_owned(),
            conversation: place.conversation,
            depth: place.depth,
            has_blobs: false,
            payload: RawValue::from_string(payload).ok(),
        });
        self.stop_if_due().map(|()| latest.time_since(first))
    }

    pub fn perform<E: Effect>(&mut self, effect: &E) -> Result<E::Output, Failure> {
        if let Some(unrecorded) = E::if_unrecorded() {
            let found = (self.unread..self.lines_matched())
                .find(|index| self.recording.lines[*index].kind == E::KIND);
            let Some(index) = found else {
                return Ok(unrecorded);
            };
            self.unread = index + 1;
            return self.answer(index, effect);
        }
        let index = self.next_step(E::KIND)?;
        let output = self.answer(index, effect)?;
        self.take_step();
        self.stop_if_due().map(|()| output)
    }

    fn answer<E: Effect>(&mut self, index: usize, effect: &E) -> Result<E::Output, Failure> {
        let recorded = self.recording.lines[index].parse::<EffectRecord<E, E::Output>>();
        self.met_damage = recorded.is_err();
        let EffectRecord { call, result } =
            recorded.map_err(|error| self.diverge(&format!("the line is malformed: {error}")))?;
        // Through the type and back, so that fields which the recording lacks have their defaults.
        let [then, now] = [&call, effect].map(|call| {
            serde_json::from_str::<Value>(&self.reporter.to_json(call)).unwrap_or_default()
        });
        match first_difference(&then, &now) {
            Some(difference) => Err(self.diverge(&difference)),
            None if !effect.accepts(&result) => {
                Err(self.diverge("the run now waits for something else"))
            }
            None => Ok(result),
        }
    }

    /// The index of the next recorded step, which must be of this kind.
    fn next_step(&mut self, kind: &str) -> Result<usize, Failure> {
        match self.steps.get(self.steps_taken) {
            Some(index) if self.recording.lines[*index].kind == kind => Ok(*index),
            None if self.until_stop.is_some() => Err(stop()),
            _ => Err(self.diverge(&format!("the run now goes on with {kind}"))),
        }
    }

    fn take_step(&mut self) {
        self.unread = self.lines_matched() + 1;
        self.steps_taken += 1;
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
        let through = &lines[..lines.len().min(self.lines_matched() + 1)];
        let model_calls = through
            .iter()
            .filter(|line| line.is(Kind::LlmRequest))
            .count();
        let (seq, kind) = through
            .last()
            .map_or((0, ""), |line| (line.seq, &line.kind));
        let message = format!(
            "replay diverged from {name} at step {model_calls} (journal line {seq}, {kind}): {difference}"
        );
        self.divergence
            .insert(Failure::new(Cause::Replay, message))
            .clone()
    }

    /// Whether the engine's end is the recorded one. An error's wording is ours, so only its code counts.
    pub fn verify_end(
        &mut self,
        result: EngineResult<String>,
        recorded: &RunEnd,
    ) -> Result<(), Failure> {
        if let Some(divergence) = &self.divergence {
            return Err(divergence.clone());
        }
        if self.is_exhausted() && recorded.stopped {
            return Ok(());
        }
        match (result?, &recorded.error) {
            (Ok(answer), None)
                if self.is_exhausted() && is_same_text(&recorded.answer, &answer) =>
            {
                Ok(())
            }
            (Err(now), Some(then)) if self.is_exhausted() && now.code == then.code => Ok(()),
            (Ok(answer), _) => Err(self.diverge(&format!(
                "the run now ends, with the answer {:?}",
                stderr::one_line(&answer)
            ))),
            (Err(now), _) => Err(self.diverge(&format!("the run now ends, with {now}"))),
        }
    }

    pub fn into_observed(mut self) -> Vec<Line> {
        self.observed.extend(self.recording.lines.last().cloned());
        self.observed
    }
}

fn weight(payload: &str) -> usize {
    payload.len() + size_of::<Line>()
}

/// Unwinds the engine. The recorded end then takes its place.
fn stop() -> Failure {
    Failure::new(Cause::Deadline, "the recording stops here")
}
