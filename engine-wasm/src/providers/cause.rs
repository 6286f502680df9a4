//! Why a provider refused a call, read from its reply as that comes in.

use serde_json::Value;

use crate::host::Cause;

/// The causes by an error's code, type or status, as the vendors spell them.
const NAMES: [(&str, Cause); 22] = [
    ("context_length_exceeded", Cause::ContextOverflow),
    ("context_window_exceeded", Cause::ContextOverflow),
    ("exceed_context_size_error", Cause::ContextOverflow),
    ("request_too_large", Cause::ContextOverflow),
    // Zhipu's.
    ("1261", Cause::ContextOverflow),
    ("content_filter", Cause::PolicyBlock),
    ("content_policy_violation", Cause::PolicyBlock),
    ("invalid_prompt", Cause::PolicyBlock),
    ("tool_use_failed", Cause::AgentError),
    ("billing_error", Cause::ProviderCredit),
    ("enforced_spend_limit_reached", Cause::ProviderCredit),
    ("insufficient_quota", Cause::ProviderCredit),
    ("API_KEY_INVALID", Cause::ProviderKey),
    ("PERMISSION_DENIED", Cause::ProviderKey),
    ("UNAUTHENTICATED", Cause::ProviderKey),
    ("authentication_error", Cause::ProviderKey),
    ("invalid_api_key", Cause::ProviderKey),
    ("permission_error", Cause::ProviderKey),
    ("RESOURCE_EXHAUSTED", Cause::RateLimit),
    ("rate_limit_error", Cause::RateLimit),
    ("rate_limit_exceeded", Cause::RateLimit),
    ("throttlingException", Cause::RateLimit),
];
/// The causes by an error's words, under a code that says only that the request was bad. The first
/// three may quote the model, so they come first.
const WORDINGS: [(&str, Cause); 8] = [
    ("error parsing tool call", Cause::AgentError),
    ("failed to parse tool call arguments", Cause::AgentError),
    ("tool_calls': array too long", Cause::AgentError),
    ("content filtering policy", Cause::PolicyBlock),
    ("content management policy", Cause::PolicyBlock),
    ("contentpolicyviolationerror", Cause::PolicyBlock),
    ("your input was flagged", Cause::PolicyBlock),
    ("credit balance is too low", Cause::ProviderCredit),
];

/// The words for an overflow, which count only where neither a code nor the status says otherwise: a
/// rate limit too may speak of too many tokens. `…` stands for any text.
const OVERFLOWS: [&str; 33] = [
    "`max_new_tokens` must be",
    "context length",
    "context limit",
    "context size",
    "context window",
    "context_length_exceeded",
    "contextwindowexceeded",
    "current length is…while limit is",
    "exceed_context_size",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "expected maxlength:",
    "input is too long",
    "input text length should not exceed",
    "input token count",
    "input token limit",
    "input tokens exceed",
    "input too long",
    "instance type with more cpu capacity or memory",
    "length limit exceeded",
    "maximum input length",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "prompt tokens…exceed model maximum",
    "prompt: length",
    "range of input length",
    "reduce the length of the messages",
    "request payload size exceeds",
    "string too long. expected a string with maximum length",
    "too many input tokens",
    "too many tokens",
    "total…tokens…exceed",
];

/// An error's cause, or `None` if the reply says no more than that the call failed. `words` is the
/// error's message.
pub fn of_error(status: Option<u16>, error: &Value, words: &str) -> Option<Cause> {
    let details = &error["details"];
    let names = [
        &error["code"],
        &error["type"],
        &error["status"],
        &details["error_code"],
        &details[0]["reason"],
    ];
    let named = NAMES
        .iter()
        .find(|(known, _)| names.iter().any(|name| is_spelt(name, known)));
    // OpenAI adds a code for each policy, such as `cyber_policy`.
    let names_a_policy = error["code"]
        .as_str()
        .is_some_and(|code| code.ends_with("_policy"));
    let words = words.to_ascii_lowercase();
    let worded = WORDINGS.iter().find(|(known, _)| words.contains(known));
    match (
        worded.or(named),
        status.map(u64::from).or(error["code"].as_u64()),
    ) {
        _ if names_a_policy => Some(Cause::PolicyBlock),
        (_, Some(413)) => Some(Cause::ContextOverflow),
        (Some((_, cause)), _) => Some(*cause),
        (None, Some(401 | 403)) => Some(Cause::ProviderKey),
        (None, Some(402)) => Some(Cause::ProviderCredit),
        (None, Some(429)) => Some(Cause::RateLimit),
        (None, None | Some(400 | 422 | 500 | 600..))
            if OVERFLOWS.iter().any(|it| holds(&words, it)) =>
        {
            Some(Cause::ContextOverflow)
        }
        (None, _) => None,
    }
}

/// A code may be a number.
fn is_spelt(name: &Value, known: &str) -> bool {
    name == known || name.as_u64().is_some_and(|code| known.parse() == Ok(code))
}

fn holds(text: &str, wording: &str) -> bool {
    let mut parts = wording.split('…');
    parts
        .try_fold(text, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

/// The cause of a call that several models failed. It is the agent's only if no provider was at
/// fault, since that one might have answered.
pub fn deciding_cause(causes: impl IntoIterator<Item = Cause>) -> Option<Cause> {
    causes.into_iter().max_by_key(|cause| match cause {
        Cause::AgentError | Cause::ContextOverflow | Cause::PolicyBlock => 0,
        Cause::RateLimit | Cause::ProviderOutage => 2,
        _ => 1,
    })
}
