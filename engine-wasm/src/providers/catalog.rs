//! The providers that a config activates, and the keys that they all have.

use super::provider::Provider;
use crate::plugin::{Boot, Invalid, Plugin};

#[derive(Default)]
pub struct Catalog {
    pub(super) providers: Vec<Provider>,
    pub(super) fallback: bool,
}

settings! {
    /// Tries the next model of a role's chain when one fails for good.
    pub struct Fallback {}
}

impl Plugin for Fallback {
    type Part = Catalog;

    fn install(self, _: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        catalog.fallback = true;
        Ok(())
    }
}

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
            fn register(mut self, boot: &crate::plugin::Boot, catalog: &mut super::catalog::Catalog) {
                use std::mem::take;
                catalog.providers.push(super::provider::Provider {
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
