//! Two reports' trials, case by case.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::{CaseResult, Report, Status};
use crate::statistics::{Interval, mean, t_interval};

/// With two cases, chance alone too often has both change alike.
const MIN_CASES: usize = 3;
/// The same scores, added in another order, may differ by this.
pub const ROUNDING: f64 = 1e-9;

/// A case's trials in one report.
#[derive(Default)]
pub struct Side<'a>(pub Vec<&'a CaseResult>);

pub struct Pairs<'a>(pub BTreeMap<&'a str, [Side<'a>; 2]>);

/// The second report's mean less the first's. A case's epochs are not independent, so each case is
/// one sample.
#[derive(Clone, Copy)]
pub struct Difference {
    pub mean: f64,
    pub interval: Option<Interval>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    Unclear,
}

impl Side<'_> {
    pub fn scores(&self) -> Vec<f64> {
        self.0.iter().filter_map(|trial| trial.score).collect()
    }

    pub fn mean(&self) -> Option<f64> {
        mean(&self.scores())
    }

    pub fn has(&self, status: Status) -> bool {
        self.0.iter().any(|trial| trial.status == status)
    }
}

impl<'a> Pairs<'a> {
    pub fn of(reports: [&'a Report; 2]) -> Self {
        let mut pairs = BTreeMap::<&str, [Side; 2]>::new();
        for (side, report) in reports.into_iter().enumerate() {
            for trial in report.results() {
                pairs.entry(&trial.case_id).or_default()[side].0.push(trial);
            }
        }
        Self(pairs)
    }

    /// Each case that has a score in both, with its two means.
    pub fn scored(&self) -> impl Iterator<Item = (&'a str, &[Side<'a>; 2], [f64; 2])> {
        let all = self.0.iter();
        all.filter_map(|(id, sides)| Some((*id, sides, [sides[0].mean()?, sides[1].mean()?])))
    }

    /// Each report's mean over those cases.
    pub fn means(&self) -> [Option<f64>; 2] {
        [0, 1].map(|side| {
            mean(&Vec::from_iter(
                self.scored().map(|(.., means)| means[side]),
            ))
        })
    }

    pub fn difference(&self) -> Option<Difference> {
        Difference::of(&Vec::from_iter(self.scored().map(|(.., [a, b])| b - a)))
    }
}

/// How a case's trials differ in what produced them.
pub fn differences_in_making(sides: &[Side; 2]) -> Vec<String> {
    let [then, now] = sides
        .each_ref()
        .map(|side| side.0.iter().find_map(|it| it.provenance.as_ref()));
    then.zip(now)
        .map(|(then, now)| then.differences(now))
        .unwrap_or_default()
}

impl Difference {
    fn of(changes: &[f64]) -> Option<Self> {
        let interval = t_interval(changes);
        let verdict = match interval.filter(|_| changes.len() >= MIN_CASES) {
            Some([low, _]) if low > ROUNDING => Verdict::Better,
            Some([_, high]) if high < -ROUNDING => Verdict::Worse,
            _ => Verdict::Unclear,
        };
        Some(Self {
            mean: mean(changes)?,
            interval,
            verdict,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::seeded_trials;

    /// Of 4,000 comparisons, the share that call B different. The cases range from hard to easy.
    fn called_different(cases: usize, epochs: usize, gain: f64) -> f64 {
        let mut trial = seeded_trials();
        let mut score = |rate| (0..epochs).map(|_| trial(rate)).sum::<f64>() / epochs as f64;
        let mut is_different = || {
            let rates = (0..cases).map(|case| 0.1 + 0.7 * case as f64 / cases as f64);
            let changes = Vec::from_iter(rates.map(|rate| score(rate + gain) - score(rate)));
            Difference::of(&changes).unwrap().verdict != Verdict::Unclear
        };
        (0..4000).filter(|_| is_different()).count() as f64 / 4000.0
    }

    #[test]
    fn an_agent_differs_from_itself_about_one_time_in_twenty() {
        for (cases, epochs) in [(10, 1), (30, 1), (30, 5), (200, 1)] {
            let share = called_different(cases, epochs, 0.0);
            println!("{cases} cases, {epochs} epochs: {share}");
            assert!((0.035..0.065).contains(&share), "{cases} {epochs} {share}");
        }
        assert!(called_different(3, 1, 0.0) < 0.065);
    }

    #[test]
    fn a_real_gain_is_found() {
        assert!(called_different(30, 5, 0.2) > 0.9);
    }
}
