//! A run as a reader follows it: who said what, and when.

use std::collections::BTreeMap;

use nexus_base::text;
use nexus_contract::events::{Author, Event, GATEWAY_SOURCE, OpenCalls, Part, PastMessage};
use nexus_contract::tally::Tokens;
use nexus_record::journal::{Line, millis_between};
use serde::{Deserialize, Serialize};

use crate::behaviour::readable;

const MIN_TEXT_BYTES: usize = 128;
const MIN_ENTRIES: usize = 6;
/// What an entry adds to the page, with a little of its text.
const BYTES_PER_ENTRY: usize = 600;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    pub entries: Vec<TranscriptEntry>,
    /// Entries from the middle of a long run that are not shown.
    pub omitted: usize,
    #[serde(skip)]
    pub tokens: Tokens,
    pub total_ms: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    System,
    User,
    Model,
    Tool,
    Answer,
    #[default]
    Notice,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptEntry {
    pub speaker: Speaker,
    pub title: String,
    pub text: String,
    pub reasoning: String,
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
        let (mut prompts, mut has_called, mut instruction) =
            (BTreeMap::new(), false, String::new());
        for line in lines {
            let previous =
                std::mem::replace(&mut transcript.total_ms, millis_between(origin, line.ts));
            let now = transcript.total_ms;
            let entry = |speaker, title: &str, text: &str| TranscriptEntry {
                speaker,
                title: text::clip(title),
                text: text.to_owned(),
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
                Event::Input(input) => {
                    let text = if input.parts.is_empty() {
                        input.content
                    } else {
                        shown(&input.parts)
                    };
                    entries.push(entry(Speaker::User, "User", &text));
                    instruction = text;
                }
                Event::History(history) => {
                    for said in history.messages {
                        match said {
                            PastMessage::System(_) => {}
                            PastMessage::User(parts) => {
                                entries.push(entry(Speaker::User, "User, as given", &shown(&parts)))
                            }
                            PastMessage::Assistant(reply) => {
                                entries.push(entry(
                                    Speaker::Model,
                                    "Assistant, as given",
                                    &reply.text,
                                ));
                                entries.extend(reply.calls.iter().map(|past| TranscriptEntry {
                                    result: readable(&past.result),
                                    ..entry(
                                        Speaker::Tool,
                                        &past.call.name,
                                        &readable(&past.call.arguments),
                                    )
                                }));
                            }
                        }
                    }
                }
                Event::SubagentStarted(started) => {
                    entries.push(entry(Speaker::User, "Task", &started.task))
                }
                Event::LlmRequest(request) => {
                    asked_at.insert(line.conversation, now);
                    let messages = request.messages.into_iter();
                    let (system, others): (Vec<_>, Vec<_>) =
                        messages.partition(|it| it.role == Author::System);
                    let prompt =
                        Vec::from_iter(system.into_iter().map(|it| it.content)).join("\n\n");
                    if !prompt.is_empty() && prompts.get(&line.conversation) != Some(&prompt) {
                        // The first goes before the input. No call is open yet, to lose its place.
                        let place = if prompts.is_empty() && !has_called {
                            0
                        } else {
                            entries.len()
                        };
                        entries.insert(place, entry(Speaker::System, "System prompt", &prompt));
                        prompts.insert(line.conversation, prompt);
                    }
                    // No other event tells what a program has said to its model.
                    if request.metadata.source == GATEWAY_SOURCE {
                        let news = others.iter().filter(|it| it.content != instruction);
                        entries.extend(
                            news.map(|it| entry(Speaker::User, "Sent to the model", &it.content)),
                        );
                    }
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
                        reasoning: response.reasoning.clone(),
                        ..entry(Speaker::Model, &title, &response.content)
                    });
                }
                Event::LlmError(failed) => {
                    let title = format!("{}: attempt {} failed", failed.model, failed.attempt);
                    entries.push(TranscriptEntry {
                        error: failed.error.clone(),
                        ..entry(Speaker::Notice, &title, "")
                    });
                }
                Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
                    open_calls.open(&invoke, entries.len());
                    has_called = true;
                    entries.push(entry(
                        Speaker::Tool,
                        &invoke.name,
                        &readable(invoke.arguments.as_deref().map_or("", |raw| raw.get())),
                    ));
                }
                Event::ToolResult(result) => {
                    if let Some(index) = open_calls.close(&result) {
                        let call = &mut entries[index];
                        (call.result, call.error, call.end_ms) =
                            (readable(&result.output), result.error.clone(), now);
                    }
                }
                Event::Output(output) if output.role == Author::Assistant => {
                    entries.push(entry(Speaker::Answer, "Answer", &output.content))
                }
                Event::Output(output) => {
                    entries.push(entry(Speaker::Notice, "Notice", &output.content))
                }
                _ => {}
            }
        }
        transcript
    }

    /// The transcript of a script that stood in for the agent.
    pub fn of_script(instruction: &str, title: &str, output: &str) -> Self {
        let entry = |speaker, title: &str, text: &str| TranscriptEntry {
            speaker,
            title: title.to_owned(),
            text: text.to_owned(),
            ..TranscriptEntry::default()
        };
        Self {
            entries: vec![
                entry(Speaker::User, "User", instruction),
                entry(Speaker::Tool, title, output),
            ],
            ..Self::default()
        }
    }

    /// Drops entries from the middle, and then cuts the longest texts, to fit in about so many bytes.
    pub fn trim(&mut self, bytes: usize) {
        let kept = (bytes / BYTES_PER_ENTRY).max(MIN_ENTRIES);
        let excess = self.entries.len().saturating_sub(kept);
        if excess > 0 {
            self.entries.drain(kept / 2..kept / 2 + excess);
            self.entries.shrink_to_fit();
            self.omitted += excess;
        }
        let texts = self.entries.iter_mut().flat_map(|it| {
            [
                &mut it.text,
                &mut it.reasoning,
                &mut it.result,
                &mut it.error,
            ]
        });
        let (mut texts, mut longest) = (texts.collect::<Vec<_>>(), bytes);
        while longest > MIN_TEXT_BYTES
            && texts
                .iter()
                .map(|text| text.len().min(longest))
                .sum::<usize>()
                > bytes * 2 / 3
        {
            longest = longest * 3 / 4;
        }
        texts
            .iter_mut()
            .for_each(|text| text::shorten(text, longest));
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

fn shown(parts: &[Part]) -> String {
    let texts = parts
        .iter()
        .map(|part| part.as_text().unwrap_or("[an image]"));
    Vec::from_iter(texts).join("\n")
}
