//! A run's statistics. A trial that has no score is in none of them but the one that says so.

use std::collections::BTreeMap;

use nexus_grading::AssertionResult;
use serde::{Deserialize, Serialize};

use super::result::{CaseResult, Dollars, Status};
use crate::statistics::{Interval, interval_of_scores, mean, standard_error};

/// Above this, only the powers of two and the number of epochs are a k.
const LAST_OF_EVERY_K: usize = 10;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped_rubrics: usize,
    /// Those of `passed` that depend on their agent's suspect files.
    #[serde(skip_serializing_if = "is_zero")]
    pub dependent_passes: usize,
    /// The grades that a regrade changed.
    #[serde(skip_serializing_if = "is_zero")]
    pub changed_grades: usize,
}

#[derive(Default, Serialize)]
pub struct Scores {
    #[serde(flatten)]
    pub all: Group,
    /// The mean if each trial that is left out were a 0.
    pub mean_with_errors_as_zero: Option<f64>,
    pub rewards_out_of_range: usize,
    /// The chance that at least one of k trials passes, by k.
    pub pass_at_k: BTreeMap<usize, f64>,
    /// The chance that all of them do.
    pub pass_hat_k: BTreeMap<usize, f64>,
    pub by_case: BTreeMap<String, Group>,
    pub by_tag: BTreeMap<String, Group>,
}

/// The figures of some trials, in which each case weighs the same.
#[derive(Default, Serialize)]
pub struct Group {
    pub mean: Option<f64>,
    /// The mean's error, from the spread between the cases, or between the epochs if there is one case.
    pub standard_error: Option<f64>,
    pub interval: Option<Interval>,
    #[serde(flatten)]
    pub trials: Summary,
    /// The trials that have no score.
    pub left_out: usize,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The cost, or `None` if that of any trial is unknown.
    pub cost_usd: Option<f64>,
    pub judge_cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Dollars::is_nothing")]
    pub verifier_cost_usd: Dollars,
}

impl Summary {
    fn of(results: &[&CaseResult]) -> Self {
        let mut summary = Self::default();
        results.iter().for_each(|result| summary.add(result));
        summary
    }

    pub fn add(&mut self, result: &CaseResult) {
        self.total += 1;
        let rubrics = result
            .outcomes()
            .iter()
            .filter(|it| it.kind == AssertionResult::SEMANTIC);
        self.skipped_rubrics += rubrics.filter(|rubric| rubric.skipped).count();
        self.dependent_passes += usize::from(result.is_dependent_pass());
        self.changed_grades += usize::from(result.change_of_grade().is_some());
        match result.status {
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
        let scored = |case: &Group| case.trials.total - case.left_out;
        let graded = by_case.values().filter(|case| scored(case) > 0);
        let graded: Vec<_> = graded
            .map(|case| (case.trials.passed, scored(case) - case.trials.passed))
            .collect();
        // So that every k is a mean over the same cases.
        let most = graded
            .iter()
            .map(|(passed, failed)| passed + failed)
            .min()
            .unwrap_or_default();
        let by_k = |chance: fn(usize, usize, usize) -> f64| {
            let is_shown = |k: &usize| *k <= LAST_OF_EVERY_K || k.is_power_of_two() || *k == most;
            let chances = |k| Vec::from_iter(graded.iter().map(|case| chance(case.0, case.1, k)));
            let ks = (1..=most).filter(is_shown);
            ks.filter_map(|k| Some((k, mean(&chances(k))?))).collect()
        };
        let diluted = |case: &Group| {
            case.mean.unwrap_or_default() * scored(case) as f64 / case.trials.total as f64
        };
        Self {
            all: Group::of(results),
            mean_with_errors_as_zero: mean(&by_case.values().map(diluted).collect::<Vec<_>>()),
            rewards_out_of_range: results
                .iter()
                .filter(|result| result.has_reward_out_of_range())
                .count(),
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
        let scores = |all: &Vec<&CaseResult>| Vec::from_iter(all.iter().filter_map(|it| it.score));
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
            let counts = results.iter().map(|result| count(result));
            counts.fold(0, u64::saturating_add)
        };
        let dollars = |cost: fn(&CaseResult) -> Option<f64>| {
            results
                .iter()
                .try_fold(0.0, |sum, result| Some(sum + cost(result)?))
        };
        Self {
            mean: mean(&samples),
            standard_error: standard_error(&samples),
            interval: interval_of_scores(&samples),
            trials: Summary::of(results),
            input_tokens: sum(|result| result.input_tokens),
            output_tokens: sum(|result| result.output_tokens),
            left_out: results
                .iter()
                .filter(|result| result.score.is_none())
                .count(),
            cost_usd: dollars(|result| result.cost_usd),
            judge_cost_usd: dollars(|result| result.judge_cost_usd),
            verifier_cost_usd: Dollars(dollars(|result| result.verifier_cost_usd.0)),
        }
    }

    pub fn interval_text(&self) -> Option<String> {
        self.interval
            .map(|[low, high]| format!("{low:.3} to {high:.3}"))
    }

    pub fn mean_text(&self) -> String {
        let mean = self
            .mean
            .map_or("none".to_owned(), |mean| format!("{mean:.3}"));
        match self.left_out {
            0 => mean,
            left_out => format!("{mean} ({left_out} of {} left out)", self.trials.total),
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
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

/// The chance that k trials, drawn from these and the others together, are all of these.
fn all_drawn_from(these: usize, others: usize, k: usize) -> f64 {
    (0..k)
        .map(|drawn| these.saturating_sub(drawn) as f64 / (these + others - drawn) as f64)
        .product()
}
