//! What the three providers share: their common keys, and the loop of attempts.

use nexus_contract::duration;
use nexus_contract::events::LlmError;

use super::chat::{Completion, Prompt};
use super::fault::Fault;
use super::pricing::Prices;
use super::retry::Retry;
use super::roles::Target;
use crate::context::Context;
use crate::host::{Endpoint, Grant, KeySource, Refusal, Vendor};
use crate::plugins::Boot;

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
                /// Another server. It needs `--allow-net`, and never gets the usual key.
                base_url: String,
                /// Prices in US dollars by model, for the cost in the journal.
                pricing: super::pricing::Prices,
                retry: super::retry::Retry,
                $($own)*
            }
            no_effect { debug: bool, $($idle)* }
        }

        impl $name {
            fn enlist(mut self, boot: &mut crate::plugins::Boot) {
                use std::mem::take;
                boot.parts.catalog.providers.push(super::provider::Provider {
                    id: boot.id.clone(),
                    vendor: crate::host::Vendor::$vendor,
                    base_url: take(&mut self.base_url),
                    key: super::provider::key_source(take(&mut self.api_key), take(&mut self.api_key_env)),
                    prices: take(&mut self.pricing),
                    retry: take(&mut self.retry),
                    endpoint: None,
                    dialect: Box::new(self),
                });
            }
        }
    };
}

/// One vendor's wire format.
pub trait Dialect {
    fn encode(&self, target: &Target, prompt: &Prompt) -> String;

    fn decode(&self, body: &str) -> Result<Completion, Fault>;

    /// May change how requests are spelt after a refusal, and says whether it did.
    fn adapt(&mut self, _target: &Target, _fault: &Fault) -> bool {
        false
    }

    /// The thinking settings, for the journal.
    fn reasoning(&self) -> Option<String>;

    fn caches_for_an_hour(&self) -> bool {
        false
    }
}

pub struct Provider {
    pub id: String,
    pub vendor: Vendor,
    pub base_url: String,
    pub key: KeySource,
    pub prices: Prices,
    pub retry: Retry,
    /// `None` until connected, which mocks never need.
    pub endpoint: Option<Endpoint>,
    pub dialect: Box<dyn Dialect>,
}

pub fn key_source(inline: String, variable: String) -> KeySource {
    match (inline.is_empty(), variable.is_empty()) {
        (false, _) => KeySource::Inline(inline),
        (true, false) => KeySource::Variable(variable),
        (true, true) => KeySource::Usual,
    }
}

impl Provider {
    pub fn connect(&mut self, boot: &mut Boot) {
        boot.id.clone_from(&self.id);
        let base_url = Some(self.base_url.as_str()).filter(|url| !url.is_empty());
        match boot.host.connect(self.vendor, base_url, &self.key) {
            Ok(endpoint) => self.endpoint = Some(endpoint),
            Err(refusals) => {
                for refusal in refusals {
                    let key = match refusal {
                        Refusal::Ungranted(Grant::KeyEnv(_)) => "api_key_env",
                        Refusal::Ungranted(_) => "base_url",
                        Refusal::Missing(_) | Refusal::Failed(_) => "",
                    };
                    if let Err(invalid) = boot.granted::<()>(key, Err(refusal)) {
                        boot.reject(invalid);
                    }
                }
            }
        }
    }

    /// Tries until a model answers or the policy gives up. Every failed attempt is journaled.
    pub fn complete(
        &mut self,
        context: &mut Context,
        target: &Target,
        prompt: &Prompt,
    ) -> Result<Completion, String> {
        let endpoint = self.endpoint.ok_or("the provider is not connected")?;
        let mut body = self.dialect.encode(target, prompt);
        let (mut attempt, mut retries) = (0, 0);
        loop {
            attempt += 1;
            let fault = match context.host.send(endpoint, &target.model, &body) {
                Ok(reply) if (200..300).contains(&reply.status) => {
                    match self.dialect.decode(&reply.body) {
                        Ok(hollow) if hollow.is_hollow() => Fault::transient(
                            "HTTP 200 held no text, no call and no reason for that",
                        )
                        .billed(hollow.usage),
                        Ok(completion) => return Ok(completion),
                        Err(fault) => fault,
                    }
                }
                Ok(reply) => Fault::from_status(&reply),
                Err(fault) => fault.into(),
            };
            let wait = if self.dialect.adapt(target, &fault) {
                body = self.dialect.encode(target, prompt);
                Some(0)
            } else {
                retries += 1;
                self.retry.wait(&fault, retries - 1, context.jitter())
            };
            let too_long = wait.filter(|wait| *wait >= context.host.time_left());
            context.emit(&LlmError {
                provider: self.id.clone(),
                model: target.model.clone(),
                attempt,
                error: fault.message.clone(),
                retry_in_ms: wait.filter(|_| too_long.is_none()),
                usage: fault.usage,
            });
            match (wait, too_long) {
                (_, Some(wait)) => {
                    let wait = duration::format(std::time::Duration::from_millis(wait));
                    return Err(format!(
                        "{}; waiting {wait} to retry would pass the deadline",
                        fault.message
                    ));
                }
                (Some(wait), None) => context.host.sleep(wait),
                (None, None) if attempt > 1 => {
                    return Err(format!("{} (after {attempt} attempts)", fault.message));
                }
                (None, None) => return Err(fault.message),
            }
        }
    }
}
