//! The response.

use nexus_contract::ending::{Bill, Ending};
use nexus_contract::json;
use nexus_contract::tally::{ListedCall, RunSummary, Tokens};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Extension, Schema, schema_2};
use crate::failure::Failure;

/// Serialises as schema 1.
#[derive(Serialize)]
pub struct Response {
    schema: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    pub final_assistant_message: String,
    pub tool_calls: Vec<ListedCall>,
    pub tokens: Tokens,
    pub latency_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
    pub error: Option<Failure>,
    #[serde(skip)]
    pub line_breaks: LineBreaks,
    #[serde(skip)]
    pub(super) bill: Bill,
    #[serde(skip)]
    pub(super) ending: Ending,
    /// The shell ended the run, wherever the engine happened to be.
    #[serde(skip)]
    pub was_stopped: bool,
    /// With this, the line is of schema 2.
    #[serde(skip)]
    pub extension: Option<Box<Extension>>,
}

/// How to spell the characters that JSON allows in a line, and `splitlines()` does not.
pub enum LineBreaks {
    Escaped,
    /// For a replay of a run that printed them so.
    Raw,
}

impl Response {
    pub fn new(
        session_id: Option<String>,
        summary: RunSummary,
        answer: Result<String, Failure>,
        metadata: Option<Box<RawValue>>,
    ) -> Self {
        let (final_assistant_message, error) = match answer {
            Ok(answer) => (answer, None),
            Err(failure) => (String::new(), Some(failure)),
        };
        let RunSummary {
            calls: tool_calls,
            tokens,
            latency_ms,
            bill,
            ending,
        } = summary;
        Self {
            schema: Schema::One as u32,
            session_id,
            final_assistant_message,
            tool_calls,
            tokens,
            latency_ms,
            metadata,
            error,
            line_breaks: LineBreaks::Escaped,
            bill,
            ending,
            was_stopped: false,
            extension: None,
        }
    }

    /// The response of a run that failed before a session began.
    pub fn failed(failure: Failure, metadata: Option<Box<RawValue>>) -> Self {
        Self::new(None, RunSummary::default(), Err(failure), metadata)
    }

    pub fn in_schema(mut self, schema: Schema) -> Self {
        if schema == Schema::Two {
            self.extension.get_or_insert_default();
        }
        self
    }

    pub fn to_line(&self) -> Vec<u8> {
        let text = match &self.extension {
            Some(extension) => json::to_text(&schema_2::View::of(self, extension)),
            None => json::to_text(self),
        } + "\n";
        match self.line_breaks {
            LineBreaks::Escaped => json::escape_line_breaks(&text).as_bytes().to_vec(),
            LineBreaks::Raw => text.into_bytes(),
        }
    }
}
