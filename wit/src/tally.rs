//! Folds a run's events into the figures of its response. A live run and its replay fold the same
//! events, which is why they print the same bytes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::arguments;
use crate::duration::millis;
use crate::ending::{Bill, Ending};
use crate::events::{AskedCall, Event, OpenCalls, Place, Usage};

const MAX_SUMMARY_BYTES: usize = 2048;
/// About what a listed call costs beside its text.
const BYTES_PER_CALL: usize = 128;

#[derive(Default)]
pub struct RunSummary {
    pub calls: Vec<ListedCall>,
    pub tokens: Tokens,
    pub latency_ms: u64,
    pub bill: Bill,
    pub ending: Ending,
}

#[derive(Default, Serialize)]
pub struct ListedCall {
    pub tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Box<RawValue>>,
    pub result_summary: String,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl AddAssign for Tokens {
    /// Saturates, because a server may claim any number.
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
    }
}

impl From<&Usage> for Tokens {
    fn from(usage: &Usage) -> Self {
        Self {
            input: usage.prompt_tokens,
            output: usage.completion_tokens,
        }
    }
}

impl Tokens {
    pub fn sum(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub fn billed_for(event: &Event) -> Self {
        event.usage().map(Self::from).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq)]
pub struct UnaskedCall;

impl std::fmt::Display for UnaskedCall {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the engine ran a call that no model asked for")
    }
}

/// Times count from any one fixed moment.
#[derive(Default)]
pub struct Tally {
    bill: Bill,
    ending: Ending,
    calls: Vec<ListedCall>,
    /// Where each is listed, and when it began.
    open: OpenCalls<(usize, Duration)>,
    /// The calls that a model asked for and that have not begun, by conversation.
    asked: BTreeMap<u32, VecDeque<AskedCall>>,
    first: Option<Duration>,
    last: Duration,
}

impl Tally {
    pub fn tokens(&self) -> Tokens {
        Tokens::from(&self.bill.usage)
    }

    /// The count of calls, with those that have not begun.
    pub fn call_count(&self) -> usize {
        self.calls.len() + self.asked.values().map(VecDeque::len).sum::<usize>()
    }

    /// About how many bytes the event would add to the list of calls.
    pub fn growth(&self, place: Place, event: &Event) -> usize {
        match event {
            Event::LlmResponse(response) => {
                let size = |call: &AskedCall| {
                    BYTES_PER_CALL + call.id.len() + call.name.len() + call.arguments.len()
                };
                response.due_calls().iter().map(size).sum()
            }
            Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
                let asked = self
                    .asked
                    .get(&place.conversation)
                    .and_then(VecDeque::front);
                let counted = asked.map_or(0, |call| call.id.len() + call.arguments.len());
                let listed =
                    invoke.id.len() + invoke.arguments.as_ref().map_or(0, |raw| raw.get().len());
                listed.saturating_sub(counted)
            }
            Event::ToolResult(result) => {
                (result.output.len() + result.error.len()).min(MAX_SUMMARY_BYTES)
            }
            _ => 0,
        }
    }

    /// Counts a moment of the run towards its latency.
    pub fn mark(&mut self, at: Duration) {
        self.first.get_or_insert(at);
        self.last = at;
    }

    pub fn observe(
        &mut self,
        place: Place,
        at: Duration,
        event: &Event,
    ) -> Result<(), UnaskedCall> {
        match event {
            Event::LlmResponse(response) if !response.due_calls().is_empty() => {
                self.asked
                    .entry(place.conversation)
                    .or_default()
                    .extend(response.due_calls().iter().cloned());
            }
            Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
                let asked = self
                    .asked
                    .get_mut(&place.conversation)
                    .and_then(VecDeque::pop_front)
                    .ok_or(UnaskedCall)?;
                self.open.open(invoke, (self.calls.len(), at));
                self.calls.push(ListedCall {
                    tool: asked.name,
                    args: invoke.arguments.clone(),
                    ..ListedCall::default()
                });
            }
            Event::ToolResult(result) => {
                if let Some((index, began)) = self.open.close(result) {
                    self.calls[index].result_summary = summarize(&result.output, &result.error);
                    self.calls[index].duration_ms = millis(at.saturating_sub(began));
                }
            }
            _ => {}
        }
        self.bill.observe(event);
        self.ending.observe(place, event);
        self.mark(at);
        Ok(())
    }

    pub fn into_summary(mut self) -> RunSummary {
        // A subagent's calls would have run before the rest of its parent's.
        let never_begun = self.asked.into_values().rev().flatten();
        self.calls.extend(never_begun.map(|asked| ListedCall {
            args: arguments::listed(&asked.arguments),
            tool: asked.name,
            ..ListedCall::default()
        }));
        RunSummary {
            calls: self.calls,
            tokens: Tokens::from(&self.bill.usage),
            bill: self.bill,
            ending: self.ending,
            latency_ms: millis(self.last.saturating_sub(self.first.unwrap_or_default())),
        }
    }
}

fn summarize(output: &str, error: &str) -> String {
    let separator = match (output, error) {
        (_, "") => "",
        ("", _) => "ERROR: ",
        _ => "\nERROR: ",
    };
    let mut summary = String::new();
    for part in [output, separator, error] {
        summary.push_str(&part[..part.ceil_char_boundary(MAX_SUMMARY_BYTES + 1)]);
    }
    if summary.len() > MAX_SUMMARY_BYTES {
        summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES - '…'.len_utf8()));
        summary.push('…');
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::{LlmResponse, ToolInvoke, ToolResult};

    #[test]
    fn a_summary_is_cut_on_a_character_boundary() {
        assert_eq!(summarize("out", "bad"), "out\nERROR: bad");
        assert_eq!(summarize("", "bad"), "ERROR: bad");
        assert_eq!(summarize(&"a".repeat(2048), ""), "a".repeat(2048));
        assert_eq!(summarize(&"a".repeat(2049), ""), "a".repeat(2045) + "…");
        assert_eq!(summarize(&"茶".repeat(700), "bad"), "茶".repeat(681) + "…");
    }

    #[test]
    fn interleaved_conversations_keep_their_own_calls() {
        let asks = |name: &str| {
            let tool_calls = vec![AskedCall {
                name: name.to_owned(),
                ..AskedCall::default()
            }];
            Event::LlmResponse(LlmResponse {
                tool_calls,
                ..LlmResponse::default()
            })
        };
        let begins = |call| {
            Event::ToolInvoke(ToolInvoke {
                call,
                ..ToolInvoke::default()
            })
        };
        let ends = |call, output: &str| {
            Event::ToolResult(ToolResult {
                call,
                output: output.to_owned(),
                ..ToolResult::default()
            })
        };
        let events = [
            (1, asks("a")),
            (2, asks("b")),
            (1, begins(1)),
            (2, begins(2)),
            (2, ends(2, "B")),
            (1, ends(1, "A")),
        ];

        let mut tally = Tally::default();
        for (ms, (conversation, event)) in (0..).zip(events) {
            tally
                .observe(
                    Place {
                        conversation,
                        depth: 1,
                    },
                    Duration::from_millis(ms),
                    &event,
                )
                .unwrap();
        }
        assert_eq!(
            tally.observe(Place::default(), Duration::ZERO, &begins(3)),
            Err(UnaskedCall)
        );
        let summary = tally.into_summary();
        let calls: Vec<_> = summary
            .calls
            .iter()
            .map(|call| (&*call.tool, &*call.result_summary, call.duration_ms))
            .collect();
        assert_eq!(
            (calls, summary.latency_ms),
            (vec![("a", "A", 3), ("b", "B", 1)], 5)
        );
    }
}
