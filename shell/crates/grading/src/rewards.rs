//! What a task's tests say of a trial.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Folder, clip};
use nexus_environment::checks::RESULTS_FOLDER;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const MAIN_REWARD: &str = "reward";
const MAX_BYTES: usize = 1 << 20;

/// Finite numbers, by name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rewards(pub BTreeMap<String, f64>);

/// How the rewards of several steps become the trial's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Mean,
    Final,
}

impl Rewards {
    pub fn read(folder: &Folder) -> Result<Self> {
        let read = |name: &str, parse: fn(&str) -> Option<Self>, wanted: &str| {
            let text = folder.text(name, MAX_BYTES)?;
            let shown = clip(&text);
            parse(text.trim()).with_context(|| {
                format!("{RESULTS_FOLDER}/{name} holds {shown:?}, and not {wanted}")
            })
        };
        let rewards = if folder.has("reward.json") {
            read("reward.json", Self::from_json, "names with numbers")?
        } else if folder.has("reward.txt") {
            read("reward.txt", Self::from_number, "a number")?
        } else {
            bail!("the tests wrote neither {RESULTS_FOLDER}/reward.json nor reward.txt");
        };
        ensure!(
            rewards.0.values().all(|value| value.is_finite()),
            "a reward is not a finite number"
        );
        Ok(rewards)
    }

    fn from_number(text: &str) -> Option<Self> {
        Some(Self([(MAIN_REWARD.to_owned(), text.parse().ok()?)].into()))
    }

    fn from_json(text: &str) -> Option<Self> {
        let named: BTreeMap<String, Value> = serde_json::from_str(text).ok()?;
        // To Python, and so to Harbor, a boolean is a number.
        let number = |value: Value| value.as_f64().or(value.as_bool().map(f64::from));
        let numbers = named
            .into_iter()
            .map(|(name, value)| Some((name, number(value)?)));
        let numbers: BTreeMap<_, _> = numbers.collect::<Option<_>>()?;
        (!numbers.is_empty()).then_some(Self(numbers))
    }

    pub fn combine(steps: &[&Self], strategy: Strategy) -> Self {
        let counted = match strategy {
            Strategy::Mean => steps,
            Strategy::Final => &steps[steps.len().saturating_sub(1)..],
        };
        let mut sums = BTreeMap::<_, f64>::new();
        for (name, value) in counted.iter().flat_map(|step| &step.0) {
            *sums.entry(name.clone()).or_default() += value;
        }
        sums.values_mut()
            .for_each(|sum| *sum /= counted.len() as f64);
        Self(sums)
    }

    /// The one called `reward`, or else all of them.
    fn deciding(&self) -> Vec<f64> {
        match self.0.get(MAIN_REWARD) {
            Some(main) => vec![*main],
            None => self.0.values().copied().collect(),
        }
    }

    pub fn score(&self) -> f64 {
        let deciding = self.deciding();
        deciding.iter().sum::<f64>() / deciding.len().max(1) as f64
    }

    pub fn is_full(&self) -> bool {
        match &self.deciding()[..] {
            [] => false,
            [only] => *only >= 1.0,
            // Larger ones may be counts, of failures too.
            several => several.iter().all(|value| *value == 1.0),
        }
    }

    pub fn reaches(&self, minimum: &Self) -> bool {
        let is_reached = |(name, least)| {
            self.0
                .get::<String>(name)
                .is_some_and(|value| value >= least)
        };
        minimum.0.iter().all(is_reached)
    }
}

impl std::fmt::Display for Rewards {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let named: Vec<_> = self
            .0
            .iter()
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        out.write_str(&named.join(", "))
    }
}
