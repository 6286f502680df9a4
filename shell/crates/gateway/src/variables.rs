//! The variables that lead the vendors' SDKs, and LiteLLM, to the gateway.

use nexus_record::effects::http::Vendor;

#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Token,
    /// The gateway's address, with this path.
    Url(&'static str),
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub name: &'static str,
    pub vendor: Vendor,
    pub holds: Holds,
    /// Whether it is set unasked. An SDK objects to a key that it finds under two names.
    pub is_usual: bool,
}

const fn variable(name: &'static str, vendor: Vendor, holds: Holds, is_usual: bool) -> Variable {
    Variable {
        name,
        vendor,
        holds,
        is_usual,
    }
}

/// A vendor's first URL is the one that its own SDK takes.
pub const ALL: [Variable; 11] = [
    variable("ANTHROPIC_API_KEY", Vendor::Anthropic, Holds::Token, true),
    variable(
        "ANTHROPIC_AUTH_TOKEN",
        Vendor::Anthropic,
        Holds::Token,
        false,
    ),
    variable(
        "ANTHROPIC_BASE_URL",
        Vendor::Anthropic,
        Holds::Url(""),
        true,
    ),
    variable(
        "ANTHROPIC_API_BASE",
        Vendor::Anthropic,
        Holds::Url(""),
        true,
    ),
    variable("GEMINI_API_KEY", Vendor::Gemini, Holds::Token, true),
    variable("GOOGLE_API_KEY", Vendor::Gemini, Holds::Token, false),
    variable(
        "GOOGLE_GEMINI_BASE_URL",
        Vendor::Gemini,
        Holds::Url(""),
        true,
    ),
    variable(
        "GEMINI_API_BASE",
        Vendor::Gemini,
        Holds::Url("/v1beta"),
        true,
    ),
    variable("OPENAI_API_KEY", Vendor::Openai, Holds::Token, true),
    variable("OPENAI_BASE_URL", Vendor::Openai, Holds::Url("/v1"), true),
    variable("OPENAI_API_BASE", Vendor::Openai, Holds::Url("/v1"), true),
];

impl Variable {
    pub fn named(name: &str) -> Option<Self> {
        ALL.into_iter().find(|it| it.name == name)
    }

    pub fn base_url(vendor: Vendor) -> Option<Self> {
        ALL.into_iter()
            .find(|it| it.vendor == vendor && it.holds != Holds::Token)
    }
}
