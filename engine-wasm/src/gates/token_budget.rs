use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use async_trait::async_trait;
use nexus_contract::events::LlmResponse;
use nexus_contract::prices::Rates;

use super::{Gate, Gates, Outgoing, Verdict, explain};
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::providers::{Prices, price_of};

const ID: &str = "nexus.gate.token_budget";
const BYTES_PER_TOKEN: f64 = 4.0;
const EARLY_WARNING: f64 = 0.8;

settings! {
    /// Caps tokens or dollars. Before each call it adds an estimate of that call's input, and of those in flight.
    pub struct TokenBudget {
        /// Shorthand for a ceiling on the session's total, which always blocks.
        max_tokens: u64,
        message: String,
        /// The default for `ceilings`.
        on_exceed: OnExceed = OnExceed::Block,
        /// Model ids for `downgrade-model`. The cheapest priced one is used, else the first.
        downgrade_candidates: Vec<String>,
        /// Prices by model. They win over the provider's, and over the built-in ones.
        pricing: Prices,
        /// Pads the estimate, which is one token for every four bytes.
        estimate_factor: f64 = 1.5,
        ceilings: Vec<Ceiling>,
        /// What was spent, by the id of the plugin that asked.
        #[serde(skip)]
        spent: RefCell<BTreeMap<String, Spent>>,
        #[serde(skip)]
        in_flight: RefCell<Vec<Weak<Estimate>>>,
        #[serde(skip)]
        warned_unpriced: Cell<bool>,
    }
}

settings! {
    struct Ceiling {
        /// A run has no tenant, so `tenant` never applies.
        dimension: Dimension = Dimension::Session,
        /// Restricts `source_plugin` to one plugin id.
        r#match: String,
        on_exceed: Option<OnExceed>,
        message: String,
        max_input_tokens: u64,
        max_output_tokens: u64,
        max_total_tokens: u64,
        max_usd: f64,
        max_usd_per_session: f64,
        /// Counts this run alone: runs share no state.
        max_usd_per_day: f64,
        #[serde(skip)]
        warned_early: Cell<bool>,
    }
    no_effect { window: Window, }
}

keywords! { enum OnExceed { Block, Warn, DowngradeModel = "downgrade-model" } }
keywords! { enum Dimension { Session, Tenant, SourcePlugin } }
keywords! { enum Window { Session, Day } }

#[derive(Clone, Copy, Default)]
struct Spent {
    input: f64,
    output: f64,
    usd: f64,
}

struct Estimate {
    /// The id of the plugin that asks.
    source: String,
    spent: Spent,
}

impl Spent {
    fn plus(self, other: &Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            usd: self.usd + other.usd,
        }
    }
}

impl Ceiling {
    /// The limit that is nearest to being used up: its key, and the share that is used.
    fn fullest(&self, spent: Spent) -> Option<(&'static str, f64)> {
        let limits = [
            (
                "max_input_tokens",
                self.max_input_tokens as f64,
                spent.input,
            ),
            (
                "max_output_tokens",
                self.max_output_tokens as f64,
                spent.output,
            ),
            (
                "max_total_tokens",
                self.max_total_tokens as f64,
                spent.input + spent.output,
            ),
            ("max_usd", self.max_usd, spent.usd),
            ("max_usd_per_session", self.max_usd_per_session, spent.usd),
            ("max_usd_per_day", self.max_usd_per_day, spent.usd),
        ];
        let set = limits.into_iter().filter(|(_, limit, _)| *limit > 0.0);
        set.map(|(key, limit, used)| (key, used / limit))
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn counts_dollars(&self) -> bool {
        self.max_usd + self.max_usd_per_session + self.max_usd_per_day > 0.0
    }
}

impl Plugin for TokenBudget {
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        for (index, ceiling) in self.ceilings.iter().enumerate() {
            let key = format!("ceilings[{index}]");
            if ceiling.fullest(Spent::default()).is_none() {
                return Err(Invalid::new(
                    key,
                    "sets no limit; add one such as max_total_tokens",
                ));
            }
            if ceiling.dimension == Dimension::Tenant {
                boot.warn(&key, "a run has no tenant, so this ceiling never applies");
            }
        }
        if self.max_tokens > 0 {
            let (max_total_tokens, message) = (self.max_tokens, self.message.clone());
            self.ceilings.push(Ceiling {
                max_total_tokens,
                message,
                on_exceed: Some(OnExceed::Block),
                ..Ceiling::default()
            });
        }
        gates.add(boot, self);
        Ok(())
    }
}

impl TokenBudget {
    fn cheapest(&self, request: &Outgoing) -> Option<&String> {
        let price = |model: &String| {
            let price = price_of(&self.pricing, &[model]).or_else(|| (request.price_of)(model))?;
            Some(price.input.unwrap_or_default() + price.output.unwrap_or_default())
        };
        let priced = self
            .downgrade_candidates
            .iter()
            .filter_map(|model| Some((model, price(model)?)));
        priced
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(model, _)| model)
            .or(self.downgrade_candidates.first())
    }

    /// Counts the call as in flight, and gives what each plugin will then have spent.
    fn reserve(&self, request: &mut Outgoing) -> BTreeMap<String, Spent> {
        let input = (request.size.bytes as f64 / BYTES_PER_TOKEN * self.estimate_factor).floor();
        let estimate = Rc::new(Estimate {
            source: request.source.to_owned(),
            spent: Spent {
                input,
                ..Spent::default()
            },
        });
        let mut in_flight = self.in_flight.borrow_mut();
        in_flight.retain(|estimate| estimate.strong_count() > 0);
        in_flight.push(Rc::downgrade(&estimate));
        request.reservations.push(estimate);

        let mut by_source = self.spent.borrow().clone();
        for estimate in in_flight.iter().filter_map(Weak::upgrade) {
            let spent = by_source.entry(estimate.source.clone()).or_default();
            *spent = spent.plus(&estimate.spent);
        }
        by_source
    }

    fn warn_if_unpriced(&self, context: &Context, model: &str) {
        let spent = self
            .spent
            .borrow()
            .values()
            .fold(Spent::default(), Spent::plus);
        let is_unpriced = spent.input > 0.0 && spent.usd == 0.0;
        if is_unpriced
            && self.ceilings.iter().any(Ceiling::counts_dollars)
            && !self.warned_unpriced.get()
        {
            self.warned_unpriced.set(true);
            let message = format!(
                "{model} has no price, so the dollar limits cannot trip; add it to `pricing`"
            );
            context.notice(ID, &message);
        }
    }
}

#[async_trait(?Send)]
impl Gate for TokenBudget {
    async fn before_request(&self, context: &Context, request: &mut Outgoing<'_>) -> Verdict {
        self.warn_if_unpriced(context, request.model);
        let by_source = self.reserve(request);
        let session = by_source.values().fold(Spent::default(), Spent::plus);
        let cheapest = self.cheapest(request).cloned();
        for ceiling in &self.ceilings {
            let spent = match ceiling.dimension {
                Dimension::Session => session,
                Dimension::SourcePlugin
                    if ceiling.r#match.is_empty() || ceiling.r#match == request.source =>
                {
                    by_source.get(request.source).copied().unwrap_or_default()
                }
                Dimension::SourcePlugin | Dimension::Tenant => continue,
            };
            let Some((key, share @ EARLY_WARNING..)) = ceiling.fullest(spent) else {
                continue;
            };
            let facts = format!(
                "the next call would bring the budget to {:.0}% of {key}",
                share * 100.0
            );
            if share < 1.0 {
                if !ceiling.warned_early.get() {
                    ceiling.warned_early.set(true);
                    context.notice(ID, &facts);
                }
                continue;
            }
            match (ceiling.on_exceed.unwrap_or(self.on_exceed), &cheapest) {
                (OnExceed::Warn, _) => context.notice(ID, &explain(&ceiling.message, &facts)),
                (OnExceed::DowngradeModel, Some(model)) => {
                    context.notice(
                        ID,
                        &explain(&ceiling.message, &format!("{facts}; using {model}")),
                    );
                    request.model.clone_from(model);
                }
                (OnExceed::Block, _) | (OnExceed::DowngradeModel, None) => {
                    return Err(explain(&ceiling.message, &facts));
                }
            }
        }
        Ok(())
    }

    fn after_response(
        &self,
        asked: &str,
        response: &LlmResponse,
        of_provider: &dyn Fn() -> Option<Rates>,
    ) {
        let LlmResponse {
            usage,
            model,
            metadata,
            ..
        } = response;
        let estimate = |price: Rates| price.estimate(usage);
        let own = price_of(&self.pricing, &[asked, model]);
        let usd = own
            .map(estimate)
            .or(response.cost())
            .or_else(|| of_provider().map(estimate))
            .unwrap_or_default();
        let mut by_source = self.spent.borrow_mut();
        let spent = by_source.entry(metadata.source.clone()).or_default();
        *spent = spent.plus(&Spent {
            input: usage.prompt_tokens as f64,
            output: usage.completion_tokens as f64,
            usd,
        });
    }
}
