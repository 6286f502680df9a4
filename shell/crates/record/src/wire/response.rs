//! The response.

use nexus_base::{ErrorCode, Failure};
use nexus_contract::ending::{Bill, Ending};
use nexus_contract::tally::{ListedCall, RunSummary, Tokens};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::findings::Extension;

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
    #[serde(serialize_with = "without_cause")]
    pub error: Option<Failure>,
    #[serde(skip)]
    pub spelling: Spelling,
    #[serde(skip)]
    pub(super) bill: Bill,
    #[serde(skip)]
    pub(super) ending: Ending,
    /// What schema 2 adds. Without it, the line is of schema 1.
    #[serde(skip)]
    pub extension: Option<Box<Extension>>,
}

/// A replay prints what its run printed, in whichever release that was.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// The characters that JSON allows in a line, and `splitlines()` does not, are unescaped.
    Format1,
    /// As format 2 printed it: an error has no `cause`, and a deadline is `retryable`.
    Format2,
    Current,
}

fn without_cause<S: Serializer>(error: &Option<Failure>, out: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Error<'a> {
        code: ErrorCode,
        message: &'a str,
    }

    let error = error.as_ref().map(|Failure { code, message, .. }| Error {
        code: *code,
        message,
    });
    error.serialize(out)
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
            spelling: Spelling::Current,
            bill,
            ending,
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
}

/// The version of the protocol.
#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    One = 1,
    Two = 2,
}
