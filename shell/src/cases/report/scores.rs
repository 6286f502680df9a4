//! A run's statistics. An error has no score, so it is in none of them but the one that says so.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CaseResult, Status};

/// Above this, only the powers of two and the number of epochs are a k.
const LAST_OF_EVERY_K: usize = 10;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
}

#[derive(Default, Serialize)]
pub struct Scores {
    #[serde(flatten)]
    pub all: Group,
    /// The mean if each error were a 0, as it is in Harbor's own.
    pub mean_with_errors_as_zero: Option<f64>,
    /// The chance that at least one of k trials passes, by k.
    pub pass_at_k: BTreeMap<usize, f64>,
    /// The chance that all of them do.
    pub pass_hat_k: BTreeMap<usize, f64>,
    pub by_case: BTreeMap<String, Group>,
    pub by_tag: BTreeMap<String, Group>,
}

/// Of some trials, in which each case weighs the same.
#[derive(Default, Serialize)]
pub struct Group {
    pub mean: Option<f64>,
    /// From the spread between the cases, or between the epochs if there is one case.
    pub standard_error: Option<f64>,
    #[serde(flatten)]
    pub trials: Summary,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

impl Summary {
    fn of(results: &[&CaseResult]) -> Self {
        let mut summary = Self::default();
        results.iter().for_each(|result| summary.add(result.status));
        summary
    }

    pub fn add(&mut self, status: Status) {
        self.total += 1;
        match status {
            Status::Passed => self.passed += 1,
            Status::Failed => self.failed += 1,
            Status::Error => self.errors += 1,
        }
    }
}

impl Scores {
    pub fn of(results: &[&CaseResult]) -> Self {
        let groups = |grouped: BTreeMap<&String, Vec<&CaseResult>>| {
            grouped
                .into_iter()
                .map(|(name, trials)| (name.clone(), Group::of(&trials)))
                .collect::<BTreeMap<_, _>>()
        };
        let by_case = groups(grouped(results, |result| {
            std::slice::from_ref(&result.case_id)
        }));
        let graded: Vec<_> = by_case
            .values()
            .map(|case| (case.trials.passed, case.trials.failed))
            .collect();
        let most = graded
            .iter()
            .map(|(passed, failed)| passed + failed)
            .max()
            .unwrap_or_default();
        // Each is a mean over the cases that have k graded trials.
        let by_k = |chance: fn(usize, usize, usize) -> f64| {
            let ks =
                (1..=most).filter(|k| *k <= LAST_OF_EVERY_K || k.is_power_of_two() || *k == most);
            ks.filter_map(|k| {
                let enough = graded
                    .iter()
                    .filter(|(passed, failed)| passed + failed >= k);
                let chances: Vec<_> = enough
                    .map(|&(passed, failed)| chance(passed, failed, k))
                    .collect();
                Some((k, mean(&chances)?))
            })
            .collect()
        };
        let diluted = |case: &Group| {
            let Summary { total, errors, .. } = case.trials;
            case.mean.unwrap_or_default() * (total - errors) as f64 / total as f64
        };
        Self {
            all: Group::of(results),
            mean_with_errors_as_zero: mean(&by_case.values().map(diluted).collect::<Vec<_>>()),
            pass_at_k: by_k(|passed, failed, k| 1.0 - all_drawn_from(failed, passed, k)),
            pass_hat_k: by_k(all_drawn_from),
            by_case,
            by_tag: groups(grouped(results, |result| &result.tags)),
        }
    }
}

impl Group {
    fn of(results: &[&CaseResult]) -> Self {
        let by_case = grouped(results, |result| std::slice::from_ref(&result.case_id));
        let scores = |trials: &Vec<&CaseResult>| {
            trials
                .iter()
                .filter_map(|trial| trial.score)
                .collect::<Vec<_>>()
        };
        let scores: Vec<_> = by_case
            .values()
            .map(scores)
            .filter(|scores| !scores.is_empty())
            .collect();
        // The epochs of one case are not independent, so they count as one sample.
        let samples = match &scores[..] {
            [only] => only.clone(),
            all => all.iter().filter_map(|scores| mean(scores)).collect(),
        };
        let sum = |count: fn(&CaseResult) -> u64| {
            results
                .iter()
                .map(|result| count(result))
                .fold(0, u64::saturating_add)
        };
        Self {
            mean: mean(&samples),
            standard_error: standard_error(&samples),
            trials: Summary::of(results),
            input_tokens: sum(|result| result.input_tokens),
            output_tokens: sum(|result| result.output_tokens),
            cost_usd: results
                .iter()
                .fold(0.0, |sum, result| sum + result.cost_usd),
        }
    }

    pub fn mean_text(&self) -> String {
        match (self.mean, self.standard_error) {
            (Some(mean), Some(error)) => format!("{mean:.3} ± {error:.3}"),
            (Some(mean), None) => format!("{mean:.3}"),
            (None, _) => "none".to_owned(),
        }
    }
}

fn grouped<'a>(
    results: &[&'a CaseResult],
    names: fn(&CaseResult) -> &[String],
) -> BTreeMap<&'a String, Vec<&'a CaseResult>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        names(result)
            .iter()
            .for_each(|name| groups.entry(name).or_default().push(*result));
    }
    groups
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn standard_error(values: &[f64]) -> Option<f64> {
    let (mean, count) = (mean(values)?, values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (values.len() > 1).then(|| (squares / (count - 1.0) / count).sqrt())
}

/// The chance that k trials, drawn from these and the others together, are all of these.
fn all_drawn_from(these: usize, others: usize, k: usize) -> f64 {
    (0..k)
        .map(|drawn| these.saturating_sub(drawn) as f64 / (these + others - drawn) as f64)
        .product()
}
