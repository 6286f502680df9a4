//! The response of schema 2.

use nexus_base::{Cause, ErrorCode, Failure};
use nexus_contract::ending::Ending;
use nexus_contract::events::Halted;
use nexus_contract::json;
use nexus_contract::tally::ListedCall;
use serde::Serialize;
use serde_json::value::RawValue;

use super::findings::{Changes, CheckResult, Extension};
use super::response::{Response, Schema, Spelling};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum StopReason {
    Answered,
    Truncated,
    MaxTurns,
    Halted,
    Ended,
    Limit,
    Error,
}

#[derive(Serialize)]
pub struct View<'a> {
    schema: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
    final_assistant_message: &'a str,
    tool_calls: &'a [ListedCall],
    tokens: Tokens,
    latency_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a RawValue>,
    error: Option<Error<'a>>,
    stop_reason: StopReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    halted_by: Option<&'a str>,
    cost_usd: Option<f64>,
    checks: &'a [CheckResult],
    changes: &'a Changes,
    trajectory: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Tokens {
    input: u64,
    output: u64,
    cached: u64,
    reasoning: u64,
}

#[derive(Serialize)]
struct Error<'a> {
    code: ErrorCode,
    message: &'a str,
    retryable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

impl<'a> View<'a> {
    pub fn of(response: &'a Response, extension: &'a Extension) -> Self {
        let (stop_reason, halted_by) = response.stop_reason();
        let is_current = response.spelling == Spelling::Current;
        Self {
            schema: Schema::Two as u32,
            session_id: response.session_id.as_deref(),
            final_assistant_message: &response.final_assistant_message,
            tool_calls: &response.tool_calls,
            tokens: Tokens {
                input: response.tokens.input,
                output: response.tokens.output,
                cached: response.bill.usage.cached_tokens,
                reasoning: response.bill.usage.reasoning_tokens,
            },
            latency_ms: response.latency_ms,
            metadata: response.metadata.as_deref(),
            error: response.error.as_ref().map(|failure| Error {
                code: failure.code,
                message: &failure.message,
                retryable: failure.cause.is_retryable()
                    || !is_current && failure.cause == Cause::Deadline,
                cause: is_current.then_some(failure.cause),
            }),
            stop_reason,
            halted_by,
            cost_usd: response.bill.cost_usd(),
            checks: &extension.findings.checks,
            changes: &extension.findings.changes,
            trajectory: extension.trajectory.as_deref(),
        }
    }
}

impl Response {
    /// The line that is printed, in the response's schema.
    pub fn to_line(&self) -> String {
        let text = match &self.extension {
            Some(extension) => json::to_text(&View::of(self, extension)),
            None => json::to_text(self),
        } + "\n";
        match self.spelling {
            Spelling::Format1 => text,
            Spelling::Format2 | Spelling::Current => json::escape_line_breaks(&text).into(),
        }
    }

    fn stop_reason(&self) -> (StopReason, Option<&str>) {
        let reason = match (&self.error, &self.ending) {
            (Some(failure), _) if is_limit(failure) => StopReason::Limit,
            (Some(_), _) => StopReason::Error,
            (None, Ending::Halted(halted)) => match halted.by.as_str() {
                Halted::BY_MAX_TURNS => StopReason::MaxTurns,
                Halted::BY_HARNESS => StopReason::Ended,
                gate => return (StopReason::Halted, Some(gate)),
            },
            (None, Ending::Truncated) => StopReason::Truncated,
            (None, Ending::Answered) => StopReason::Answered,
        };
        (reason, None)
    }
}

fn is_limit(failure: &Failure) -> bool {
    matches!(
        failure.cause,
        Cause::Deadline
            | Cause::ProviderSilence
            | Cause::StepLimit
            | Cause::FuelLimit
            | Cause::TokenLimit
            | Cause::SizeLimit
    )
}
