//! The providers' settings, and the keys that they all have.

/// Declares a provider's settings: the common keys, then its own.
macro_rules! provider_settings {
    ($(#[$doc:meta])* $name:ident for $vendor:ident { $($own:tt)* } no_effect { $($idle:tt)* }) => {
        settings! {
            $(#[$doc])*
            pub struct $name {
                /// Wins over the environment. Stored copies of the config leave it out.
                api_key: String,
                /// The variable that holds the key. Any but the usual one needs `--allow-key-env`.
                api_key_env: String,
                /// Another server. It needs `--allow-net`, and gets the usual key only if `api_key_env` names it and `--allow-key-env` grants it, or under `--allow-all`.
                base_url: String,
                /// Prices in US dollars by model. Each replaces the [built-in ones](providers.md#tokens-and-cost) of that model.
                pricing: crate::providers::Prices,
                retry: crate::providers::retry::Retry,
                /// Whether to ask for a stream. [By default](providers.md#streaming) Nexus does, except for short replies of Gemini, Bedrock and Vertex.
                stream: Option<bool>,
                /// An attempt fails once the server has been silent for this long.
                idle_timeout: crate::config::Span = crate::config::Span::seconds(600),
                /// Leaves a leading `<think>` block in the answer.
                keep_think_tags: bool,
                $($own)*
            }
            no_effect { debug: bool, $($idle)* }
        }

        impl $name {
            /// The provider as the common keys describe it.
            fn provider(&mut self, boot: &Boot, platform: Platform) -> Result<Provider, Invalid> {
                if self.idle_timeout.0.is_zero() {
                    return Err(Invalid::new("idle_timeout", "must be more than 0, such as 10m"));
                }
                Ok(Provider {
                    id: boot.id.clone(),
                    server: crate::host::Server {
                        vendor: crate::host::Vendor::$vendor,
                        platform,
                        base_url: super::first_given([&self.base_url]),
                        key: super::key_source(&self.api_key, &self.api_key_env),
                    },
                    prices: std::mem::take(&mut self.pricing),
                    retry: std::mem::take(&mut self.retry),
                    options: Default::default(),
                    overrides: crate::providers::provider::Overrides {
                        streams: self.stream,
                        ..Default::default()
                    },
                    idle_timeout_ms: nexus_contract::duration::millis(self.idle_timeout.0).max(1),
                    keeps_think_tags: self.keep_think_tags,
                    state: Default::default(),
                })
            }
        }
    };
}

mod anthropic;
mod clouds;
mod gemini;
mod openai;

pub use anthropic::Anthropic;
pub use gemini::Gemini;
pub use openai::OpenAi;

use crate::host::KeySource;

/// The first value that is given. Go Nexus has several names for some settings, and takes an empty one
/// as unset.
fn first_given<const N: usize>(spellings: [&str; N]) -> Option<String> {
    let mut given = spellings.into_iter().filter(|text| !text.is_empty());
    given.next().map(String::from)
}

fn key_source(inline: &str, variable: &str) -> KeySource {
    let inline = first_given([inline]).map(KeySource::Inline);
    let variable = first_given([variable]).map(KeySource::Variable);
    inline.or(variable).unwrap_or(KeySource::Usual)
}
