//! Cost in US dollars. Prices come from the config alone: a built-in table would go stale.

use std::collections::BTreeMap;

use nexus_contract::events::Usage;

use crate::config::Open;

pub type Prices = BTreeMap<String, Open<Price>>;

settings! {
    pub struct Price {
        pub input_per_million: f64,
        pub output_per_million: f64,
        /// The input price if unset, as are the two below.
        cache_read_per_million: Option<f64>,
        cache_write_5m_per_million: Option<f64>,
        cache_write_1h_per_million: Option<f64>,
    }
}

pub fn price_of<'a>(prices: &'a Prices, model: &str) -> Option<&'a Price> {
    prices.get(model).map(|Open(price)| price)
}

impl Price {
    pub fn cost(&self, usage: &Usage, hour_long_cache: bool) -> f64 {
        let write = if hour_long_cache {
            self.cache_write_1h_per_million
        } else {
            self.cache_write_5m_per_million
        };
        let fresh = usage
            .prompt_tokens
            .saturating_sub(usage.cached_tokens)
            .saturating_sub(usage.cache_write_tokens);
        let items = [
            (fresh, None),
            (usage.cached_tokens, self.cache_read_per_million),
            (usage.cache_write_tokens, write),
            (usage.completion_tokens, Some(self.output_per_million)),
        ];
        items
            .iter()
            .map(|(tokens, price)| *tokens as f64 * price.unwrap_or(self.input_per_million))
            .sum::<f64>()
            / 1e6
    }
}
