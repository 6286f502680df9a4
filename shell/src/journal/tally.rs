//! Folds a journal's lines into the response. A live run and its replay fold the same lines,
//! which is why they print the same bytes.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use nexus_contract::events::{
    AskedCall, Event, LlmError, LlmRequest, LlmResponse, ToolInvoke, ToolRefused, ToolResult, Usage,
};
use nexus_contract::json;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Ending, millis_between};
use crate::wire::{ErrorCode, Failure, Response, SCHEMA, Tokens, ToolCall};

const MAX_LISTED_BYTES: usize = 64 << 20;
/// About what a listed call costs beside its text.
const BYTES_PER_CALL: usize = 128;

#[derive(Default)]
pub struct Tally {
    pub tokens: Tokens,
    pub model_calls: u64,
    calls: Vec<ToolCall>,
    /// Calls that await a result, by number: where each is listed, and when it began.
    open: BTreeMap<u64, (usize, Timestamp)>,
    /// Calls that a model asked for and that have not begun. A subagent's lie on top of its parent's.
    waiting: Vec<VecDeque<AskedCall>>,
    listed_bytes: usize,
    span: Option<(Timestamp, Timestamp)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Answered {
    tool_calls: VecDeque<AskedCall>,
    usage: Usage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Returned<'a> {
    #[serde(borrow)]
    output: Cow<'a, str>,
    error: String,
    call: u64,
}

impl Tally {
    pub fn observe(&mut self, kind: &str, at: Timestamp, payload: &str) -> Result<(), Failure> {
        let malformed = |error| {
            Failure::new(
                ErrorCode::Internal,
                format!("a {kind} event is malformed: {error}"),
            )
        };
        match kind {
            LlmRequest::KIND => self.model_calls += 1,
            LlmResponse::KIND | LlmError::KIND => {
                let Answered { tool_calls, usage } =
                    serde_json::from_str(payload).map_err(malformed)?;
                self.reserve(
                    tool_calls
                        .iter()
                        .map(|call| {
                            BYTES_PER_CALL + call.id.len() + call.name.len() + call.arguments.len()
                        })
                        .sum(),
                )?;
                self.tokens += usage.into();
                self.waiting
                    .extend(Some(tool_calls).filter(|calls| !calls.is_empty()));
            }
            ToolInvoke::KIND | ToolRefused::KIND => {
                let ToolInvoke { call: number, .. } =
                    serde_json::from_str(payload).map_err(malformed)?;
                let asked = self.waiting.last_mut().and_then(VecDeque::pop_front);
                let asked = asked.ok_or_else(|| {
                    Failure::new(
                        ErrorCode::Internal,
                        "the engine ran a call that no model asked for",
                    )
                })?;
                self.waiting.pop_if(|calls| calls.is_empty());
                self.open.insert(number, (self.calls.len(), at));
                self.calls.push(listed(asked));
            }
            ToolResult::KIND => {
                let Returned {
                    output,
                    error,
                    call: number,
                } = serde_json::from_str(payload).map_err(malformed)?;
                let summary = ToolCall::summarize(&output, &error);
                self.reserve(summary.len())?;
                if let Some((index, began)) = self.open.remove(&number) {
                    self.calls[index].result_summary = summary;
                    self.calls[index].duration_ms = millis_between(began, at);
                }
            }
            _ => {}
        }
        self.span = Some((self.span.map_or(at, |(first, _)| first), at));
        Ok(())
    }

    fn reserve(&mut self, bytes: usize) -> Result<(), Failure> {
        if self.listed_bytes + bytes > MAX_LISTED_BYTES {
            return Err(Failure::new(
                ErrorCode::RunFailed,
                "the response's tool calls reached their limit of 64 MiB",
            ));
        }
        self.listed_bytes += bytes;
        Ok(())
    }

    pub fn into_response(
        mut self,
        session_id: &str,
        ending: Ending,
        metadata: Option<Box<RawValue>>,
    ) -> Response {
        self.calls
            .extend(self.waiting.into_iter().rev().flatten().map(listed));
        Response {
            schema: SCHEMA,
            session_id: Some(session_id.to_owned()),
            final_assistant_message: ending.answer,
            tool_calls: self.calls,
            tokens: self.tokens,
            latency_ms: self
                .span
                .map_or(0, |(first, last)| millis_between(first, last)),
            metadata,
            error: ending.error,
        }
    }
}

fn listed(asked: AskedCall) -> ToolCall {
    ToolCall {
        args: json::listed_arguments(&asked.arguments),
        tool: asked.name,
        ..ToolCall::default()
    }
}
