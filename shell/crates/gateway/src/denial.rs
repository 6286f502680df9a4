//! A request that the gateway does not pass on.

use http::StatusCode;
use nexus_base::clip;

#[derive(Clone, PartialEq)]
pub struct Denial {
    pub kind: DenialKind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DenialKind {
    Token,
    Route,
    /// No admitted model's provider has it.
    Api,
    Model,
    /// Something in its body.
    Content,
    Size,
    /// The run may make no more calls.
    Limit,
}

impl DenialKind {
    /// `what` is that which is not admitted.
    pub(crate) fn saying(self, what: impl AsRef<str>) -> Denial {
        Denial {
            kind: self,
            message: format!("the gateway does not admit {}", what.as_ref()),
        }
    }

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::Route => StatusCode::NOT_FOUND,
            Self::Api | Self::Content => StatusCode::BAD_REQUEST,
            Self::Model | Self::Limit => StatusCode::FORBIDDEN,
            Self::Size => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}

impl Denial {
    /// That of a field, a type or the like, by the name that the client gave it.
    pub(crate) fn of(what: &str, name: &str) -> Self {
        DenialKind::Content.saying(format!("the {what} `{}`", clip(name)))
    }
}
