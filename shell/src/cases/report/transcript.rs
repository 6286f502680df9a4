//! A run as a reader follows it: who said what, and when.

use nexus_contract::events::{
    Event, Input, LlmError, LlmRequest, LlmResponse, Output, ToolInvoke, ToolRefused, ToolResult,
};

use crate::journal::{Line, measure, millis_between};
use crate::wire::Tokens;

const MAX_ENTRIES: usize = 1000;
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Transcript {
    pub entries: Vec<Entry>,
    /// Entries from the middle of a long run that are not shown.
    pub omitted: usize,
    pub tokens: Tokens,
    pub cost_usd: f64,
    pub total_ms: u64,
}

#[derive(Default)]
pub struct Entry {
    /// `user`, `model`, `tool`, `answer` or `notice`.
    pub actor: &'static str,
    pub title: String,
    pub text: String,
    pub result: String,
    pub error: String,
    pub depth: u32,
    pub start_ms: u64,
    pub end_ms: u64,
}

impl Transcript {
    pub fn of(lines: &[Line]) -> Self {
        let Some(origin) = lines.first().map(|line| line.ts) else {
            return Self::default();
        };
        let mut transcript = Self {
            tokens: measure::tokens(lines),
            ..Self::default()
        };
        let (mut open_calls, mut asked_at) = (Vec::new(), None);
        for line in lines {
            let previous =
                std::mem::replace(&mut transcript.total_ms, millis_between(origin, line.ts));
            let now = transcript.total_ms;
            let entry = |actor, title: &str, text: &str| Entry {
                actor,
                title: title.to_owned(),
                text: clip(text),
                depth: line.depth,
                start_ms: now,
                end_ms: now,
                ..Entry::default()
            };
            let entries = &mut transcript.entries;
            match line.kind.as_str() {
                Input::KIND => entries.push(entry("user", "User", &payload::<Input>(line).content)),
                LlmRequest::KIND => asked_at = Some(now),
                LlmResponse::KIND => {
                    let LlmResponse {
                        content,
                        usage,
                        model,
                        cost_usd,
                        ..
                    } = payload(line);
                    let title = format!(
                        "{model}: {} tokens in, {} out",
                        usage.prompt_tokens, usage.completion_tokens
                    );
                    entries.push(Entry {
                        start_ms: asked_at.take().unwrap_or(previous),
                        ..entry("model", &title, &content)
                    });
                    transcript.cost_usd += cost_usd;
                }
                LlmError::KIND => {
                    let LlmError {
                        model,
                        attempt,
                        error,
                        ..
                    } = payload(line);
                    entries.push(Entry {
                        error: clip(&error),
                        ..entry("notice", &format!("{model}: attempt {attempt} failed"), "")
                    });
                }
                ToolInvoke::KIND | ToolRefused::KIND => {
                    let ToolInvoke {
                        id,
                        call,
                        name,
                        arguments,
                        ..
                    } = payload(line);
                    open_calls.push(((call, id), entries.len()));
                    entries.push(entry(
                        "tool",
                        &name,
                        arguments.as_deref().map_or("", |raw| raw.get()),
                    ));
                }
                ToolResult::KIND => {
                    let ToolResult {
                        id,
                        call,
                        output,
                        error,
                        ..
                    } = payload(line);
                    let key = (call, id);
                    if let Some(position) = open_calls.iter().rposition(|(open, _)| *open == key) {
                        let entry: &mut Entry = &mut entries[open_calls.remove(position).1];
                        (entry.result, entry.error, entry.end_ms) =
                            (clip(&output), clip(&error), now);
                    }
                }
                Output::KIND => match payload(line) {
                    Output { role, content, .. } if role == "assistant" => {
                        entries.push(entry("answer", "Answer", &content))
                    }
                    Output { content, .. } => entries.push(entry("notice", "Notice", &content)),
                },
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

impl Entry {
    pub fn length_ms(&self) -> u64 {
        self.end_ms.saturating_sub(self.start_ms)
    }
}

fn payload<T: serde::de::DeserializeOwned + Default>(line: &Line) -> T {
    line.parse().unwrap_or_default()
}

fn clip(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES)) {
        (whole, "") => whole.to_owned(),
        (head, rest) => format!("{head}\n[… {} more bytes in the journal]", rest.len()),
    }
}
