//! The ways in which one attempt at a model call fails.

use nexus_contract::events::Usage;
use nexus_contract::json;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cause;
use crate::host::{Cause, HttpReply, TransportFault};

const MAX_QUOTED_CHARS: usize = 500;

/// Error types and statuses that no retry can cure, as the vendors spell them.
const PERMANENT: [&str; 12] = [
    "invalid_api_key",
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "billing_error",
    "invalid_prompt",
    "validationException",
    "accessDeniedException",
    "INVALID_ARGUMENT",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
];

#[derive(Default)]
pub struct Fault {
    pub message: String,
    /// What the server said of a request that it refused: its words, its code and the field.
    pub particulars: String,
    /// The HTTP status, if that was not a success.
    pub status: Option<u16>,
    /// Whether to try again, when more is known than the status tells.
    pub retryable: Option<bool>,
    /// The cause, when the reply says why.
    pub cause: Option<Cause>,
    pub retry_after_ms: Option<u64>,
    /// The wait for another attempt would pass the deadline.
    pub lacks_time: bool,
    pub usage: Box<Usage>,
}

impl Fault {
    pub fn transient(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retryable: Some(true),
            ..Self::default()
        }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retryable: Some(false),
            ..Self::default()
        }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    pub fn for_good(self) -> Self {
        Self {
            retryable: Some(false),
            ..self
        }
    }

    pub fn billed(self, usage: Option<Usage>) -> Self {
        Self {
            usage: usage.unwrap_or_default().into(),
            ..self
        }
    }

    pub fn is_overflow(&self) -> bool {
        self.cause == Some(Cause::ContextOverflow)
    }

    /// The server's words in lower case, if it may have refused the request for its form. llama.cpp
    /// answers 500 to that.
    pub fn refusal(&self) -> Option<String> {
        let is_unexplained =
            self.cause.is_none() && matches!(self.status, None | Some(400 | 422 | 500));
        (is_unexplained || self.is_overflow()).then(|| self.particulars.to_ascii_lowercase())
    }

    pub fn from_status(reply: &HttpReply) -> Self {
        let body: Value = json::from_python(&reply.body).unwrap_or_default();
        // Google's streaming addresses wrap an error in a list.
        let body = body.get(0).unwrap_or(&body);
        let error = &body["error"];
        let detail = message_of(error).or_else(|| message_of(body));
        let detail = quote(detail.unwrap_or(&reply.body));
        // Mistral, vLLM and DashScope put an error's fields at the top.
        let error = if error.is_object() { error } else { body };
        let words = with_upstreams(&detail, error);
        let cause = cause::of_error(Some(reply.status), error, &words);
        Self {
            message: format!("HTTP {}: {detail}", reply.status),
            particulars: format!("{words} {} {}", error["code"], error["param"]),
            status: Some(reply.status),
            lacks_time: false,
            cause,
            retryable: if is_final(cause) {
                Some(false)
            } else {
                reply.should_retry
            },
            retry_after_ms: reply.retry_after_ms.or_else(|| retry_delay(error)),
            usage: Box::default(),
        }
    }

    /// Gateways report failures inside a 200.
    pub fn from_error_object(error: &Value) -> Self {
        let named_permanent = ["code", "type", "status"]
            .iter()
            .any(|key| PERMANENT.iter().any(|name| error[key] == *name));
        let client_error = error["code"]
            .as_u64()
            .is_some_and(|code| matches!(code, 400..=407 | 410..=428));
        let detail = message_of(error).map_or_else(|| error.to_string(), str::to_owned);
        let message = format!("HTTP 200 carried an error: {}", quote(&detail));
        let detail = with_upstreams(&detail, error);
        let cause = cause::of_error(None, error, &detail);
        Self {
            message,
            particulars: format!("{detail} {}", error["code"]),
            cause,
            retryable: Some(!(named_permanent || client_error || is_final(cause))),
            ..Self::default()
        }
    }
}

impl From<TransportFault> for Fault {
    fn from(
        TransportFault {
            message, retryable, ..
        }: TransportFault,
    ) -> Self {
        Self {
            message,
            retryable: Some(retryable),
            ..Self::default()
        }
    }
}

pub fn says_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

pub fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Fault> {
    json::from_python(body).map_err(|error| {
        Fault::transient(format!(
            "HTTP 200 was not a model's reply ({error}): {}",
            quote(body)
        ))
    })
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

/// Exhausted credit comes as a 429, like a rate limit, but waiting does not cure it.
fn is_final(cause: Option<Cause>) -> bool {
    matches!(
        cause,
        Some(Cause::ProviderCredit | Cause::PolicyBlock | Cause::ContextOverflow)
    )
}

/// Gemini gives its wait in the body, as a `RetryInfo` detail.
fn retry_delay(error: &Value) -> Option<u64> {
    let delay = error["details"]
        .as_array()?
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str())?;
    nexus_contract::duration::parse(delay)
        .ok()
        .map(nexus_contract::duration::millis)
}

/// A server's words, on one short line.
fn quote(text: &str) -> String {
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
