//! Reads format 2, and format 1 once that is upgraded. Neither stored why a run ended, so here alone
//! the cause is read from our own words.

use nexus_base::{Cause, ErrorCode, Failure, HOST_FAULT};
use nexus_contract::events::{Event, Kind, LlmError};
use serde::Deserialize;

use super::header::Header;
use super::line::{Line, RunEnd};

pub const FORMAT: u32 = 2;
const DEFAULT_MAX_TOKENS: u64 = 4096;

#[derive(Deserialize)]
struct StoredEnd {
    answer: String,
    error: StoredFailure,
    stopped: bool,
}

#[derive(Deserialize)]
struct StoredFailure {
    code: ErrorCode,
    message: String,
}

/// Gives the last line its cause.
pub fn upgrade(lines: &mut [Line]) {
    let Some((last, earlier)) = lines.split_last_mut() else {
        return;
    };
    let Ok(StoredEnd {
        answer,
        error,
        stopped,
    }) = last.parse()
    else {
        return;
    };
    let cause = cause_of(&error, stopped, earlier);
    let end = RunEnd {
        answer,
        error: Some(Failure::new(cause, error.message)),
        stopped,
        cuts_call_short: false,
    };
    last.payload = serde_json::value::to_raw_value(&end).ok();
}

/// Makes a recorded event comparable. These formats journaled a default of theirs for a config that
/// sets no `max_tokens`, so a call that now has no limit repeats such a one.
pub fn align(header: &Header, mut recorded: Event, now: &Event) -> Event {
    if let (Event::LlmRequest(then), Event::LlmRequest(now)) = (&mut recorded, now)
        && (then.max_tokens, now.max_tokens) == (DEFAULT_MAX_TOKENS, 0)
        && header.nexus.as_ref().is_some_and(|it| it.format <= FORMAT)
    {
        then.max_tokens = 0;
    }
    recorded
}

fn cause_of(
    StoredFailure { code, message }: &StoredFailure,
    stopped: bool,
    lines: &[Line],
) -> Cause {
    let says = |words| message.contains(words);
    let faults = last_faults(lines);
    match code {
        ErrorCode::InvalidRequest => Cause::Request,
        ErrorCode::ConfigLoad => Cause::ConfigLoad,
        ErrorCode::Internal => Cause::Internal,
        ErrorCode::EngineBoot if says(", which may pass") => Cause::McpOutage,
        ErrorCode::EngineBoot if says(": needs a grant;") => Cause::MissingGrant,
        ErrorCode::EngineBoot => Cause::Config,
        ErrorCode::Timeout if says("the run was ended by the signal") => Cause::Signal,
        ErrorCode::Timeout if !says("the deadline of") => {
            if says("fuel") {
                Cause::FuelLimit
            } else {
                Cause::StepLimit
            }
        }
        ErrorCode::Timeout
            if faults
                .iter()
                .flatten()
                .any(|fault| fault.retry_in_ms.is_some()) =>
        {
            Cause::ProviderSilence
        }
        ErrorCode::Timeout => Cause::Deadline,
        ErrorCode::RunFailed if message.starts_with(HOST_FAULT) => Cause::Host,
        ErrorCode::RunFailed if stopped && says("--max-tokens") => Cause::TokenLimit,
        ErrorCode::RunFailed if stopped => Cause::SizeLimit,
        ErrorCode::RunFailed => {
            let finals: Vec<_> = faults
                .iter()
                .filter_map(|of_model| of_model.last())
                .collect();
            match (
                finals.iter().find(|fault| fault.is_transient),
                finals.last(),
            ) {
                (Some(fault), _) if fault.error.starts_with("HTTP 429") => Cause::RateLimit,
                (Some(_), _) => Cause::ProviderOutage,
                (None, Some(fault)) if means_too_long(&fault.error) => Cause::ContextOverflow,
                (None, Some(fault)) if fault.error.contains("content filter") => Cause::PolicyBlock,
                (None, Some(fault)) if fault.error.starts_with("HTTP 401") => Cause::ProviderKey,
                (None, Some(_)) => Cause::ProviderRefusal,
                (None, None) => Cause::AgentError,
            }
        }
    }
}

/// The failed attempts since the last reply, for each model in a chain of fallbacks.
fn last_faults(lines: &[Line]) -> Vec<Vec<LlmError>> {
    let last_reply = lines.iter().rposition(|line| line.is(Kind::LlmResponse));
    let by_model =
        lines[last_reply.unwrap_or_default()..].split(|line| line.is(Kind::ProviderFallback));
    let fault = |line: &Line| match line.event()? {
        Event::LlmError(fault) => Some(fault),
        _ => None,
    };
    by_model
        .map(|lines| lines.iter().filter_map(fault).collect())
        .collect()
}

/// Whether a refusal is an overflow, by the words that the releases of these formats knew.
fn means_too_long(refusal: &str) -> bool {
    const SIGNS: [&str; 15] = [
        "`max_new_tokens` must be <=",
        "context length",
        "context limit",
        "context size",
        "context window",
        "context_length_exceeded",
        "exceed_context_size",
        "exceeded model token limit",
        "input is too long",
        "input token count",
        "input tokens exceed",
        "maximum model length",
        "maximum prompt length",
        "prompt is too long",
        "reduce the length of the messages",
    ];
    let refusal = refusal.to_ascii_lowercase();
    SIGNS.iter().any(|sign| refusal.contains(sign))
}
