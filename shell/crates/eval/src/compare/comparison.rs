//! What `compare --json` prints.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::pairs::{self, Pairs, ROUNDING, Verdict};
use crate::report::{CaseResult, Report, SCHEMA_VERSION};
use crate::statistics::{Interval, mean};

#[derive(Serialize)]
pub struct Comparison<'a> {
    schema_version: &'static str,
    generated_at: Timestamp,
    /// B's mean score less A's.
    pub difference: f64,
    pub interval: Option<Interval>,
    pub verdict: Verdict,
    /// How many have a score in both. All the figures are over those.
    pub cases: usize,
    pub a: Run<'a>,
    pub b: Run<'a>,
    /// The greatest change first.
    pub better: Vec<CaseChange<'a>>,
    pub worse: Vec<CaseChange<'a>>,
    /// The cases that lack a score in either.
    pub unpaired: Vec<&'a str>,
    /// How the trials differ in what produced them.
    pub differences: BTreeSet<String>,
}

/// The amounts are those of one trial of each case, so that runs with different epochs compare.
#[derive(Serialize)]
pub struct Run<'a> {
    pub run_id: &'a str,
    pub label: Option<String>,
    pub mean: f64,
    pub cost_usd: Option<f64>,
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct CaseChange<'a> {
    pub case_id: &'a str,
    pub a: f64,
    pub b: f64,
}

impl<'a> Comparison<'a> {
    pub fn of(reports: [&'a Report; 2]) -> Result<Self> {
        let pairs = Pairs::of(reports);
        let difference = pairs.difference().with_context(|| {
            let [a, b] = reports.map(|report| &report.run_id);
            format!("no case has a score in both {a} and {b}, so there is nothing to compare")
        })?;
        let changed = |sign: f64| {
            let changes = pairs
                .scored()
                .map(|(case_id, _, [a, b])| CaseChange { case_id, a, b });
            let size = |it: &CaseChange| sign * (it.b - it.a);
            let mut changes = Vec::from_iter(changes.filter(|it| size(it) > ROUNDING));
            changes.sort_by(|one, other| size(other).total_cmp(&size(one)));
            changes
        };
        let unpaired = pairs
            .0
            .iter()
            .filter(|(_, sides)| sides.iter().any(|it| it.mean().is_none()));
        let [a, b] = [0, 1].map(|side| Run::of(reports[side], &pairs, side));
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            generated_at: Timestamp::now(),
            difference: difference.mean,
            interval: difference.interval,
            verdict: difference.verdict,
            cases: pairs.scored().count(),
            a,
            b,
            better: changed(1.0),
            worse: changed(-1.0),
            unpaired: unpaired.map(|(id, _)| *id).collect(),
            differences: pairs
                .scored()
                .flat_map(|(_, sides, _)| pairs::differences_in_making(sides))
                .collect(),
        })
    }
}

impl<'a> Run<'a> {
    fn of(report: &'a Report, pairs: &Pairs, side: usize) -> Self {
        let total = |amount: fn(&CaseResult) -> Option<f64>| -> Option<f64> {
            let of_case = |trials: &[&CaseResult]| {
                let scored = trials.iter().filter(|trial| trial.score.is_some());
                mean(
                    &scored
                        .map(|trial| amount(trial))
                        .collect::<Option<Vec<_>>>()?,
                )
            };
            pairs
                .scored()
                .map(|(_, sides, _)| of_case(&sides[side].0))
                .sum()
        };
        let seconds = |it: &CaseResult| {
            Some(
                it.agent_ms
                    .map_or(it.duration().as_secs_f64(), |ms| ms as f64 / 1e3),
            )
        };
        Self {
            run_id: &report.run_id,
            label: report.conditions.label(),
            mean: pairs.means()[side].unwrap_or_default(),
            cost_usd: total(|it| it.cost_usd),
            input_tokens: total(|it| Some(it.input_tokens as f64)).unwrap_or_default(),
            output_tokens: total(|it| Some(it.output_tokens as f64)).unwrap_or_default(),
            seconds: total(seconds).unwrap_or_default(),
        }
    }
}
