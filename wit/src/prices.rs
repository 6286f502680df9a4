//! What tokens cost, and the built-in table of list prices, which `wit/prices/refresh.py` makes.

use crate::events::{PriceSource, Usage};

/// The first line is its name. A model has a row for each length of prompt above which its prices
/// change, and a cloud has rows, as `CLOUD/MODEL`, only where it differs from the vendor.
const TABLE: &str = include_str!("../prices/table.tsv");

/// US dollars for a million tokens of each kind, where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cache_read: Option<f64>,
    pub cache_write_5m: Option<f64>,
    pub cache_write_1h: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Cloud {
    Azure,
    Bedrock,
    Vertex,
}

impl Rates {
    /// The cost in dollars, or `None` if some of the tokens have no price.
    pub fn cost(&self, usage: &Usage, hour_long_cache: bool) -> Option<f64> {
        let mut items = self.items(usage, hour_long_cache);
        Some(items.try_fold(0.0, |sum, (tokens, price)| Some(sum + tokens * price?))? / 1e6)
    }

    /// The cost for a budget, which must trip even so. Tokens with no price of their own count as input.
    pub fn estimate(&self, usage: &Usage) -> f64 {
        let cost =
            |(tokens, price): (f64, Option<f64>)| tokens * price.or(self.input).unwrap_or_default();
        self.items(usage, false).map(cost).sum::<f64>() / 1e6
    }

    /// Each kind of token that was used, with its price.
    fn items(
        &self,
        usage: &Usage,
        hour_long_cache: bool,
    ) -> impl Iterator<Item = (f64, Option<f64>)> {
        let writes = usage.cache_write_tokens;
        let asked_for = if hour_long_cache { writes } else { 0 };
        let hourly = usage.hour_write_tokens.unwrap_or(asked_for).min(writes);
        let fresh = usage
            .prompt_tokens
            .saturating_sub(usage.cached_tokens)
            .saturating_sub(usage.cache_write_tokens);
        let items = [
            (fresh, self.input),
            (usage.cached_tokens, self.cache_read),
            (writes - hourly, self.cache_write_5m),
            (hourly, self.cache_write_1h),
            (usage.completion_tokens, self.output),
        ];
        let used = items.into_iter().filter(|(tokens, _)| *tokens > 0);
        used.map(|(tokens, price)| (tokens as f64, price))
    }
}

impl Cloud {
    /// The cloud on which alone a model has this name.
    pub fn known_by(model: &str) -> Option<Self> {
        let lists = |prefix| row(prefix, model, 0).is_some();
        let mut clouds = [Self::Azure, Self::Bedrock, Self::Vertex].into_iter();
        clouds.find(|cloud| lists(cloud.prefix()) && !lists(""))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Azure => "azure/",
            Self::Bedrock => "bedrock/",
            Self::Vertex => "vertex/",
        }
    }
}

/// The table's source and date.
pub fn table_name() -> &'static str {
    TABLE.lines().next().unwrap_or_default()
}

/// The list price of the first of a model's names that the table has, for a prompt of this length.
pub fn listed(cloud: Option<Cloud>, names: &[&str], prompt_tokens: u64) -> Option<Rates> {
    let mut prefixes = cloud.map(Cloud::prefix).into_iter().chain([""]);
    prefixes.find_map(|prefix| {
        names
            .iter()
            .find_map(|name| row(prefix, name, prompt_tokens))
    })
}

/// A call's cost at that price, with a cache that lasts as long as by default.
pub fn list_cost(
    cloud: Option<Cloud>,
    names: &[&str],
    usage: &Usage,
) -> Option<(f64, PriceSource)> {
    let cost = listed(cloud, names, usage.prompt_tokens)?.cost(usage, false)?;
    Some((cost, PriceSource::Table(table_name().to_owned())))
}

fn row(prefix: &str, model: &str, prompt_tokens: u64) -> Option<Rates> {
    // Gemini's API takes a name with or without this.
    let start = format!("\n{prefix}{}\t", model.trim_start_matches("models/"));
    let rows = TABLE.split(&start).skip(1).map_while(|rest| {
        let mut cells = rest.lines().next()?.split('\t');
        let above: u64 = cells.next()?.parse().ok()?;
        let mut price = || cells.next()?.parse().ok();
        (above == 0 || prompt_tokens > above).then(|| Rates {
            input: price(),
            output: price(),
            cache_read: price(),
            cache_write_5m: price(),
            cache_write_1h: price(),
        })
    });
    rows.last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_found_by_its_model_and_its_length_of_prompt() {
        for line in TABLE.lines().skip(2) {
            let cells: Vec<_> = line.split('\t').collect();
            let found = row("", cells[0], cells[1].parse::<u64>().unwrap() + 1).unwrap();
            let prices = [
                found.input,
                found.output,
                found.cache_read,
                found.cache_write_5m,
                found.cache_write_1h,
            ];
            let spelt = prices.map(|price| price.map_or("-".to_owned(), |it| it.to_string()));
            assert_eq!(spelt, cells[2..], "{line}");
        }
        assert_eq!(listed(None, &["model", "gpt", ""], 1), None);
    }

    #[test]
    fn a_clouds_own_price_wins_over_the_vendors() {
        let own = TABLE.lines().find_map(|it| it.strip_prefix("bedrock/us."));
        let name = format!("us.{}", own.unwrap().split('\t').next().unwrap());
        let on_bedrock = listed(Cloud::known_by(&name), &["gpt-5", &name], 1);
        assert_eq!(on_bedrock, row("bedrock/", &name, 1));
        assert_ne!(on_bedrock, listed(None, &["gpt-5", &name], 1));
    }
}
