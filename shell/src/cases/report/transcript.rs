//! A run as a reader follows it: who said what, and when.

use std::collections::BTreeMap;

use nexus_contract::events::{Author, Event, OpenCalls};
use nexus_contract::tally::Tokens;

use crate::journal::{Line, millis_between};

const MAX_ENTRIES: usize = 1000;
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Transcript {
    pub entries: Vec<TranscriptEntry>,
    /// Entries from the middle of a long run that are not shown.
    pub omitted: usize,
    pub tokens: Tokens,
    pub cost_usd: f64,
    pub total_ms: u64,
}

#[derive(Default)]
pub struct TranscriptEntry {
    /// `user`, `model`, `tool`, `answer` or `notice`.
    pub actor: &'static str,
    pub title: String,
    pub text: String,
    pub result: String,
    pub error: String,
    pub conversation: u32,
    pub depth: u32,
    pub start_ms: u64,
    pub end_ms: u64,
}

impl Transcript {
    pub fn of(lines: &[Line]) -> Self {
        let Some(origin) = lines.first().map(|line| line.ts) else {
            return Self::default();
        };
        let mut transcript = Self::default();
        // By conversation, when its model was last asked.
        let (mut open_calls, mut asked_at) = (OpenCalls::default(), BTreeMap::new());
        for line in lines {
            let previous =
                std::mem::replace(&mut transcript.total_ms, millis_between(origin, line.ts));
            let now = transcript.total_ms;
            let entry = |actor, title: &str, text: &str| TranscriptEntry {
                actor,
                title: title.to_owned(),
                text: shorten(text),
                conversation: line.conversation,
                depth: line.depth,
                start_ms: now,
                end_ms: now,
                ..TranscriptEntry::default()
            };
            let Some(event) = line.event() else { continue };
            transcript.tokens += Tokens::billed_for(&event);
            let entries = &mut transcript.entries;
            match event {
                Event::Input(input) => entries.push(entry("user", "User", &input.content)),
                Event::SubagentStarted(started) => {
                    entries.push(entry("user", "Task", &started.task))
                }
                Event::LlmRequest(_) => {
                    asked_at.insert(line.conversation, now);
                }
                Event::LlmResponse(response) => {
                    let (model, usage) = (response.model, response.usage);
                    let title = format!(
                        "{model}: {} tokens in, {} out",
                        usage.prompt_tokens, usage.completion_tokens
                    );
                    let start_ms = asked_at.remove(&line.conversation).unwrap_or(previous);
                    entries.push(TranscriptEntry {
                        start_ms,
                        ..entry("model", &title, &response.content)
                    });
                    transcript.cost_usd += response.cost_usd;
                }
                Event::LlmError(failed) => {
                    let title = format!("{}: attempt {} failed", failed.model, failed.attempt);
                    entries.push(TranscriptEntry {
                        error: shorten(&failed.error),
                        ..entry("notice", &title, "")
                    });
                }
                Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
                    open_calls.open(&invoke, entries.len());
                    entries.push(entry(
                        "tool",
                        &invoke.name,
                        invoke.arguments.as_deref().map_or("", |raw| raw.get()),
                    ));
                }
                Event::ToolResult(result) => {
                    if let Some(index) = open_calls.close(&result) {
                        let call = &mut entries[index];
                        (call.result, call.error, call.end_ms) =
                            (shorten(&result.output), shorten(&result.error), now);
                    }
                }
                Event::Output(output) if output.role == Author::Assistant => {
                    entries.push(entry("answer", "Answer", &output.content))
                }
                Event::Output(output) => entries.push(entry("notice", "Notice", &output.content)),
                _ => {}
            }
        }
        transcript.omitted = transcript.entries.len().saturating_sub(MAX_ENTRIES);
        if transcript.omitted > 0 {
            transcript
                .entries
                .drain(MAX_ENTRIES / 2..MAX_ENTRIES / 2 + transcript.omitted);
        }
        transcript
    }

    /// A moment or a length as a share of the run, for the timeline.
    pub fn percent(&self, ms: &u64) -> String {
        format!("{:.2}", *ms as f64 * 100.0 / self.total_ms.max(1) as f64)
    }
}

impl TranscriptEntry {
    pub fn length_ms(&self) -> u64 {
        self.end_ms.saturating_sub(self.start_ms)
    }
}

fn shorten(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES)) {
        (whole, "") => whole.to_owned(),
        (head, rest) => format!("{head}\n[… {} more bytes in the journal]", rest.len()),
    }
}
