//! A call's price: the config's if it has one for the model, and else the built-in table's.

use std::collections::BTreeMap;

use nexus_contract::events::PriceSource;
use nexus_contract::prices::{self, Cloud, Rates};

use super::provider::Provider;
use crate::config::Open;
use crate::host::Platform;

pub type Prices = BTreeMap<String, Open<Price>>;

settings! {
    pub struct Price {
        input_per_million: Option<f64>,
        output_per_million: Option<f64>,
        /// If a call has tokens of a kind whose price is unset, its cost is unknown.
        cache_read_per_million: Option<f64>,
        cache_write_5m_per_million: Option<f64>,
        cache_write_1h_per_million: Option<f64>,
    }
}

/// The config's price for the first of a model's names that has one.
pub fn price_of(prices: &Prices, names: &[&str]) -> Option<Rates> {
    let Open(price) = names.iter().find_map(|name| prices.get(*name))?;
    Some(Rates {
        input: price.input_per_million,
        output: price.output_per_million,
        cache_read: price.cache_read_per_million,
        cache_write_5m: price.cache_write_5m_per_million,
        cache_write_1h: price.cache_write_1h_per_million,
    })
}

impl Provider {
    /// `answered_by` is the model that the server says it used.
    pub fn rates(
        &self,
        asked: &str,
        answered_by: &str,
        prompt_tokens: u64,
    ) -> Option<(Rates, PriceSource)> {
        if let Some(rates) = price_of(&self.prices, &[asked, answered_by]) {
            return Some((rates, PriceSource::Config));
        }
        let cloud = match self.server.platform {
            Platform::Direct => None,
            Platform::Azure(_) => Some(Cloud::Azure),
            Platform::Bedrock(_) => Some(Cloud::Bedrock),
            Platform::Vertex(_) => Some(Cloud::Vertex),
        };
        // An alias or a deployment may stand for any model, so here the server's word comes first.
        let rates = prices::listed(cloud, &[answered_by, asked], prompt_tokens)?;
        Some((rates, PriceSource::Table(prices::table_name().to_owned())))
    }
}
