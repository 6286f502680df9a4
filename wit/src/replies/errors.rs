//! Why a provider refused a call, read from its reply as that comes in.

use serde_json::Value;

use crate::json;

const MAX_QUOTED_CHARS: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum ErrorClass {
    ContextOverflow,
    PolicyBlock,
    /// The model wrote a call that its provider could not read.
    ModelsMistake,
    Credit,
    Key,
    RateLimit,
}

pub struct ServerError {
    /// The status and the server's words, on one short line.
    pub message: String,
    /// Those words, with what the provider behind a gateway said.
    pub words: String,
    /// Its code, its type and the like.
    pub fields: Value,
    pub class: Option<ErrorClass>,
}

impl ServerError {
    /// Reads the body of a reply that is no success.
    pub fn of_status(status: u16, text: &str) -> Self {
        let body: Value = json::from_python(text).unwrap_or_default();
        // Google's streaming addresses wrap an error in a list.
        let body = body.get(0).unwrap_or(&body);
        let error = &body["error"];
        let detail = quote(
            message_of(error)
                .or_else(|| message_of(body))
                .unwrap_or(text),
        );
        // Mistral, vLLM and DashScope put an error's fields at the top.
        let error = if error.is_object() { error } else { body };
        Self::new(
            format!("HTTP {status}: {detail}"),
            Some(status),
            error,
            &detail,
        )
    }

    /// Gateways report failures inside a 200.
    pub fn in_success(error: &Value) -> Self {
        let detail = message_of(error).map_or_else(|| error.to_string(), str::to_owned);
        Self::new(
            format!("HTTP 200 carried an error: {}", quote(&detail)),
            None,
            error,
            &detail,
        )
    }

    fn new(message: String, status: Option<u16>, error: &Value, detail: &str) -> Self {
        let words = with_upstreams(detail, error);
        Self {
            message,
            class: class_of(status, error, &words),
            words,
            fields: error.clone(),
        }
    }
}

/// The classes by an error's code, type or status, as the vendors spell them.
const NAMES: [(&str, ErrorClass); 22] = [
    ("context_length_exceeded", ErrorClass::ContextOverflow),
    ("context_window_exceeded", ErrorClass::ContextOverflow),
    ("exceed_context_size_error", ErrorClass::ContextOverflow),
    ("request_too_large", ErrorClass::ContextOverflow),
    // Zhipu's.
    ("1261", ErrorClass::ContextOverflow),
    ("content_filter", ErrorClass::PolicyBlock),
    ("content_policy_violation", ErrorClass::PolicyBlock),
    ("invalid_prompt", ErrorClass::PolicyBlock),
    ("tool_use_failed", ErrorClass::ModelsMistake),
    ("billing_error", ErrorClass::Credit),
    ("enforced_spend_limit_reached", ErrorClass::Credit),
    ("insufficient_quota", ErrorClass::Credit),
    ("API_KEY_INVALID", ErrorClass::Key),
    ("PERMISSION_DENIED", ErrorClass::Key),
    ("UNAUTHENTICATED", ErrorClass::Key),
    ("authentication_error", ErrorClass::Key),
    ("invalid_api_key", ErrorClass::Key),
    ("permission_error", ErrorClass::Key),
    ("RESOURCE_EXHAUSTED", ErrorClass::RateLimit),
    ("rate_limit_error", ErrorClass::RateLimit),
    ("rate_limit_exceeded", ErrorClass::RateLimit),
    ("throttlingException", ErrorClass::RateLimit),
];
/// The classes by an error's words, under a code that says only that the request was bad. The first
/// three may quote the model, so they come first.
const WORDINGS: [(&str, ErrorClass); 8] = [
    ("error parsing tool call", ErrorClass::ModelsMistake),
    (
        "failed to parse tool call arguments",
        ErrorClass::ModelsMistake,
    ),
    ("tool_calls': array too long", ErrorClass::ModelsMistake),
    ("content filtering policy", ErrorClass::PolicyBlock),
    ("content management policy", ErrorClass::PolicyBlock),
    ("contentpolicyviolationerror", ErrorClass::PolicyBlock),
    ("your input was flagged", ErrorClass::PolicyBlock),
    ("credit balance is too low", ErrorClass::Credit),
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

/// An error's class, or `None` if the reply says no more than that the call failed. `words` is the
/// error's message.
fn class_of(status: Option<u16>, error: &Value, words: &str) -> Option<ErrorClass> {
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
        _ if names_a_policy => Some(ErrorClass::PolicyBlock),
        (_, Some(413)) => Some(ErrorClass::ContextOverflow),
        (Some((_, class)), _) => Some(*class),
        (None, Some(401 | 403)) => Some(ErrorClass::Key),
        (None, Some(402)) => Some(ErrorClass::Credit),
        (None, Some(429)) => Some(ErrorClass::RateLimit),
        (None, None | Some(400 | 422 | 500 | 600..))
            if OVERFLOWS.iter().any(|it| holds(&words, it)) =>
        {
            Some(ErrorClass::ContextOverflow)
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

fn message_of(error: &Value) -> Option<&str> {
    let spellings = [error, &error["message"], &error["Message"]];
    spellings.into_iter().find_map(Value::as_str)
}

/// OpenRouter says only that its provider failed, and quotes that provider's reply apart.
fn with_upstreams(words: &str, error: &Value) -> String {
    match error["metadata"]["raw"].as_str() {
        Some(raw) => format!("{words} {}", quote(raw)),
        None => words.to_owned(),
    }
}

/// A server's words, on one short line.
pub fn quote(text: &str) -> String {
    let mut letters = text
        .split_whitespace()
        .flat_map(|word| " ".chars().chain(word.chars()))
        .skip(1);
    let mut line: String = letters.by_ref().take(MAX_QUOTED_CHARS).collect();
    line.extend(letters.next().map(|_| '…'));
    if line.is_empty() {
        "(empty body)".to_owned()
    } else {
        line
    }
}
