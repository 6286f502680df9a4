//! What a run cost, as reports give it. Unlike a response, which keeps its bytes, they price a call
//! that was recorded with no price.

use std::collections::{BTreeMap, BTreeSet};

use nexus_contract::ending::Bill;
use nexus_contract::events::{Event, Kind, MOCK_PROVIDER, PriceSource, Usage};
use nexus_contract::prices::{self, Cloud};
use serde::{Deserialize, Serialize};

use super::line::{Line, RunEnd};

#[derive(Clone, Serialize, Deserialize)]
pub struct Cost {
    /// US dollars, or `None` if any part is unknown.
    pub usd: Option<f64>,
    /// The built-in tables that priced some of it.
    pub tables: BTreeSet<String>,
}

impl Cost {
    pub const NOTHING: Self = Self {
        usd: Some(0.0),
        tables: BTreeSet::new(),
    };

    pub fn of(lines: &[Line]) -> Self {
        let (mut bill, mut tables) = (Bill::default(), BTreeSet::new());
        let mut requests = BTreeMap::new();
        // An old journal shows only by a cost that its config had prices for a model.
        let mut has_own_prices = BTreeSet::new();
        for line in lines {
            // A request holds the messages, so it is read only for a call that lacks a price.
            if line.is(Kind::LlmRequest) {
                requests.insert(line.conversation, line);
            }
            if !line.is(Kind::LlmResponse) && !line.is(Kind::LlmError) {
                continue;
            }
            let request = requests.get(&line.conversation).copied();
            let (source, event) = match line.event() {
                Some(Event::LlmResponse(mut reply)) => {
                    if reply.cost().is_some() {
                        has_own_prices.insert(reply.model.clone());
                    } else if reply.priced_by.is_none()
                        && !has_own_prices.contains(&reply.model)
                        && let Some((usd, table)) =
                            at_list_price(request, &reply.model, &reply.usage)
                    {
                        (reply.cost_usd, reply.is_priced, reply.priced_by) =
                            (usd, true, Some(table));
                    }
                    (reply.priced_by.take(), Event::LlmResponse(reply))
                }
                Some(Event::LlmError(mut fault)) => {
                    if fault.cost_usd.is_none() && fault.priced_by.is_none() {
                        (fault.cost_usd, fault.priced_by) =
                            at_list_price(request, &fault.model, &fault.usage).unzip();
                    }
                    (fault.priced_by.take(), Event::LlmError(fault))
                }
                _ => continue,
            };
            bill.observe(&event);
            if let Some(PriceSource::Table(name)) = source {
                tables.insert(name);
            }
        }
        if RunEnd::of(lines).is_some_and(|end| end.cuts_call_short) {
            bill.add_unknown();
        }
        Self {
            usd: bill.cost_usd(),
            tables,
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.usd = add_costs(self.usd, more.usd);
        self.tables.extend(more.tables.iter().cloned());
    }
}

/// The sum, or `None` if either is unknown.
pub fn add_costs(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    Some(one? + other?)
}

/// A journal says neither which cloud served a call nor how long its cache lasts, so the model's name
/// tells the first, and the second is taken to be the default.
fn at_list_price(
    request: Option<&Line>,
    answered_by: &str,
    usage: &Usage,
) -> Option<(f64, PriceSource)> {
    let request = match request.filter(|_| usage.prompt_tokens > 0)?.event()? {
        Event::LlmRequest(request) if request.provider != MOCK_PROVIDER => request,
        _ => return None,
    };
    let names = [answered_by, &request.model];
    prices::list_cost(Cloud::known_by(&request.model), &names, usage)
}
