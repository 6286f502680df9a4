//! The ways in which one attempt at a model call fails.

use nexus_contract::events::Usage;
use nexus_contract::replies::ServerError;
use serde_json::Value;

use super::cause;
use crate::host::{Cause, HttpReply, TransportFault};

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
        let ServerError {
            message,
            words,
            fields: error,
            class,
        } = ServerError::of_status(reply.status, &reply.body);
        let cause = class.map(cause::of_class);
        Self {
            message,
            particulars: format!("{words} {} {}", error["code"], error["param"]),
            status: Some(reply.status),
            lacks_time: false,
            cause,
            retryable: if is_final(cause) {
                Some(false)
            } else {
                reply.should_retry
            },
            retry_after_ms: reply.retry_after_ms.or_else(|| retry_delay(&error)),
            usage: Box::default(),
        }
    }

    pub fn from_error_object(error: &Value) -> Self {
        let named_permanent = ["code", "type", "status"]
            .iter()
            .any(|key| PERMANENT.iter().any(|name| error[key] == *name));
        let client_error = error["code"]
            .as_u64()
            .is_some_and(|code| matches!(code, 400..=407 | 410..=428));
        let ServerError {
            message,
            words,
            class,
            ..
        } = ServerError::in_success(error);
        let cause = class.map(cause::of_class);
        Self {
            message,
            particulars: format!("{words} {}", error["code"]),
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
