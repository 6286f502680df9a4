//! Cost in US dollars. Prices come from the config alone: a built-in table would go stale.

use std::collections::BTreeMap;

use nexus_contract::events::Usage;

use crate::config::Open;

pub type Prices = BTreeMap<String, Open<Price>>;

settings! {
    pub struct Price {
        pub input_per_million: Option<f64>,
        pub output_per_million: Option<f64>,
        /// If a call has tokens of a kind whose price is unset, its cost is unknown.
        cache_read_per_million: Option<f64>,
        cache_write_5m_per_million: Option<f64>,
        cache_write_1h_per_million: Option<f64>,
    }
}

pub fn price_of<'a>(prices: &'a Prices, model: &str) -> Option<&'a Price> {
    prices.get(model).map(|Open(price)| price)
}

impl Price {
    /// The price in dollars, or `None` if some of the tokens have no price.
    pub fn cost(&self, usage: &Usage, hour_long_cache: bool) -> Option<f64> {
        let mut items = self.items(usage, hour_long_cache);
        Some(items.try_fold(0.0, |sum, (tokens, price)| Some(sum + tokens * price?))? / 1e6)
    }

    /// The price for a budget, which must trip even so. Tokens with no price of their own count as input.
    pub fn estimate(&self, usage: &Usage) -> f64 {
        let cost = |(tokens, price): (f64, Option<f64>)| {
            tokens * price.or(self.input_per_million).unwrap_or_default()
        };
        self.items(usage, false).map(cost).sum::<f64>() / 1e6
    }

    /// Each kind of token that was used, with its price.
    fn items(
        &self,
        usage: &Usage,
        hour_long_cache: bool,
    ) -> impl Iterator<Item = (f64, Option<f64>)> {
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
            (fresh, self.input_per_million),
            (usage.cached_tokens, self.cache_read_per_million),
            (usage.cache_write_tokens, write),
            (usage.completion_tokens, self.output_per_million),
        ];
        let used = items.into_iter().filter(|(tokens, _)| *tokens > 0);
        used.map(|(tokens, price)| (tokens as f64, price))
    }
}
