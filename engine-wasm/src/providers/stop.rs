//! Why a reply ended. Gateways pass one vendor's reasons on in another's format, so all the APIs
//! share one table, in lower case.

use nexus_contract::events::means_cut_off;

use super::fault::Fault;
use crate::host::{Api, Cause};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    CutOff,
    /// There is more to come, in another request.
    Paused,
    /// Taken as finished, with a warning.
    Unfamiliar,
}

/// The words that mark a reason as an accident, such as `network_error` or `insufficient_system_resource`.
const SIGNS_OF_ACCIDENT: [&str; 10] = [
    "abort",
    "cancel",
    "deadline",
    "error",
    "fail",
    "interrupt",
    "malformed",
    "overload",
    "resource",
    "timeout",
];

pub fn sort(api: Api, reason: &str) -> Result<Ending, Fault> {
    let stopped = |by: &str| format!("{by} stopped the reply ({reason})");
    match reason.to_ascii_lowercase().as_str() {
        "" | "stop" | "end_turn" | "stop_sequence" | "completed" | "complete" | "eos"
        | "eos_token" | "tool_calls" | "tool_use" | "function_call" => Ok(Ending::Finished),
        other if means_cut_off(other) => Ok(Ending::CutOff),
        "pause_turn" if api == Api::Messages => Ok(Ending::Paused),
        "continuation" if api == Api::Gemini => Ok(Ending::Paused),
        "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "refusal"
        | "sensitive"
        | "safety"
        | "recitation"
        | "blocklist"
        | "prohibited_content"
        | "image_safety"
        | "image_recitation"
        | "image_prohibited_content"
        | "spii" => {
            Err(Fault::permanent(stopped("the provider's content filter"))
                .because(Cause::PolicyBlock))
        }
        // The model wrote a call that its provider could not read. It may do better next time.
        "malformed_function_call" | "unexpected_tool_call" | "too_many_tool_calls" => {
            Err(Fault::transient(stopped("the provider")).because(Cause::AgentError))
        }
        // Sampling again may cure these. Only their own APIs can resume the first two.
        "pause_turn"
        | "continuation"
        | "incomplete"
        | "in_progress"
        | "queued"
        | "steered"
        | "other"
        | "finish_reason_unspecified" => Err(Fault::transient(stopped("the provider"))),
        other if SIGNS_OF_ACCIDENT.iter().any(|sign| other.contains(sign)) => {
            Err(Fault::transient(stopped("the provider")))
        }
        // Gemini has one word for success, and Responses gives a reason only for the lack of it.
        _ if matches!(api, Api::Gemini | Api::Responses) => {
            Err(Fault::permanent(stopped("the provider")))
        }
        _ => Ok(Ending::Unfamiliar),
    }
}
