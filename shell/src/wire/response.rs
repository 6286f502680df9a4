//! The response.

use std::fmt;
use std::ops::AddAssign;

use nexus_contract::events::Usage;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::SCHEMA;

const MAX_SUMMARY_BYTES: usize = 2048;

#[derive(Serialize)]
pub struct Response {
    pub schema: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    pub final_assistant_message: String,
    pub tool_calls: Vec<ToolCall>,
    pub tokens: Tokens,
    pub latency_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
    pub error: Option<Failure>,
}

#[derive(Default, Serialize)]
pub struct ToolCall {
    pub tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Box<RawValue>>,
    pub result_summary: String,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    InvalidRequest,
    ConfigLoad,
    EngineBoot,
    RunFailed,
    Timeout,
    Internal,
}

impl Response {
    /// The response of a run that failed before a session began.
    pub fn failed(failure: Failure, metadata: Option<Box<RawValue>>) -> Self {
        Self {
            schema: SCHEMA,
            session_id: None,
            final_assistant_message: String::new(),
            tool_calls: Vec::new(),
            tokens: Tokens::default(),
            latency_ms: 0,
            metadata,
            error: Some(failure),
        }
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line =
            serde_json::to_vec(self).expect("a response has string keys, so it always serialises");
        line.push(b'\n');
        line
    }
}

impl ToolCall {
    pub fn summarize(output: &str, error: &str) -> String {
        let separator = if output.is_empty() {
            "ERROR: "
        } else {
            "\nERROR: "
        };
        let mut summary = String::new();
        for part in [output, if error.is_empty() { "" } else { separator }, error] {
            summary.push_str(&part[..part.ceil_char_boundary(MAX_SUMMARY_BYTES + 1)]);
        }
        if summary.len() > MAX_SUMMARY_BYTES {
            summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES - '…'.len_utf8()));
            summary.push('…');
        }
        summary
    }
}

impl AddAssign for Tokens {
    /// Saturates, because a server may claim any number.
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
    }
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input: usage.prompt_tokens,
            output: usage.completion_tokens,
        }
    }
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_cut_on_a_character_boundary() {
        assert_eq!(ToolCall::summarize("out", "bad"), "out\nERROR: bad");
        assert_eq!(ToolCall::summarize("", "bad"), "ERROR: bad");
        assert_eq!(ToolCall::summarize(&"a".repeat(2048), ""), "a".repeat(2048));
        assert_eq!(
            ToolCall::summarize(&"a".repeat(2049), ""),
            "a".repeat(2045) + "…"
        );
        assert_eq!(
            ToolCall::summarize(&"茶".repeat(700), "bad"),
            "茶".repeat(681) + "…"
        );
    }
}
