//! A model that the gateway may call, as `VENDOR/MODEL`.

use std::fmt::{self, Display};
use std::str::FromStr;

const PROVIDERS: [(&str, Provider); 7] = [
    ("anthropic", Provider::Anthropic),
    ("azure", Provider::Azure),
    ("bedrock", Provider::Bedrock),
    ("gemini", Provider::Gemini),
    ("google", Provider::Gemini),
    ("openai", Provider::Openai),
    ("vertex", Provider::Vertex),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Anthropic,
    Azure,
    Bedrock,
    Gemini,
    Openai,
    Vertex,
}

#[derive(Clone)]
pub struct ModelName {
    pub provider: Provider,
    /// As the provider knows it.
    pub model: String,
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (vendor, model) = text.split_once('/').unwrap_or_default();
        match PROVIDERS.iter().find(|(name, _)| *name == vendor) {
            Some(&(_, provider)) if !model.is_empty() => Ok(Self { provider, model: model.to_owned() }),
            _ => Err("give VENDOR/MODEL, such as openai/gpt-5; the vendors are anthropic, gemini and openai, and the clouds azure, bedrock and vertex".to_owned()),
        }
    }
}

impl Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let named = PROVIDERS.iter().find(|(_, provider)| provider == self);
        out.write_str(named.map_or("", |(name, _)| name))
    }
}

impl Display for ModelName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.provider, self.model)
    }
}
