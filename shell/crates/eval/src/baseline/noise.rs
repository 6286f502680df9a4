//! Tells a fall in the scores from the noise between epochs.

use crate::statistics::mean;

/// Chance alone passes this one time in a hundred.
const Z_OF_THE_SUITE: f64 = 2.33;
/// How often chance alone may make any of a suite's cases seem to have fallen.
const FALSE_ALARMS: f64 = 0.05;

/// How many of a suite's cases have scores that vary.
#[derive(Clone, Copy)]
pub struct Noise {
    pub varying: usize,
    /// Within one report, where only chance can be the reason.
    pub unsteady: usize,
}

impl Noise {
    /// Whether chance may well turn all of a case's trials, if it has so many in both reports together.
    pub fn may_flip(self, trials: usize) -> bool {
        self.unsteady >= 2 && trials <= 4
    }
}

/// How far a mean score fell.
#[derive(Clone, Copy)]
pub struct Fall {
    pub size: f64,
    /// The variance of that size, if the trials were dealt to the two reports at random.
    variance: f64,
}

impl Fall {
    /// The fall of one case, or `None` unless both sides have a score.
    pub fn between(before: &[f64], after: &[f64]) -> Option<Self> {
        let all = [before, after].concat();
        let (size, centre) = (mean(before)? - mean(after)?, mean(&all)?);
        let spread = all
            .iter()
            .map(|score| (score - centre).powi(2))
            .sum::<f64>()
            / (all.len() - 1) as f64;
        Some(Self {
            size,
            variance: spread * (1.0 / before.len() as f64 + 1.0 / after.len() as f64),
        })
    }

    /// The fall of the mean over the cases.
    pub fn of_all(cases: &[Self]) -> Option<Self> {
        let sizes: Vec<_> = cases.iter().map(|fall| fall.size).collect();
        let variance =
            cases.iter().map(|fall| fall.variance).sum::<f64>() / (cases.len() as f64).powi(2);
        Some(Self {
            size: mean(&sizes)?,
            variance,
        })
    }

    pub fn varies(&self) -> bool {
        self.variance > f64::EPSILON
    }

    pub fn is_beyond_chance(self) -> bool {
        self.size > Z_OF_THE_SUITE * self.variance.sqrt()
    }

    /// Whether it is beyond chance for one of so many cases whose scores vary. A normal tail is below
    /// exp(−z²/2).
    pub fn is_beyond_chance_among(self, cases: usize) -> bool {
        self.size > (2.0 * (cases.max(1) as f64 / FALSE_ALARMS).ln() * self.variance).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chance_seldom_passes_for_a_fall() {
        let mut trial = crate::statistics::seeded_trials();
        let mut alarms = |before: f64, after: f64| {
            let mut is_alarm = || {
                let mut case = || {
                    Fall::between(
                        &[(); 5].map(|()| trial(before)),
                        &[(); 5].map(|()| trial(after)),
                    )
                    .unwrap()
                };
                let cases = [(); 30].map(|()| case());
                Fall::of_all(&cases).unwrap().is_beyond_chance()
                    || cases.iter().any(|case| case.is_beyond_chance_among(30))
            };
            (0..1000).filter(|_| is_alarm()).count()
        };
        assert!(alarms(0.6, 0.6) <= 25);
        assert!(alarms(0.6, 0.3) >= 980);
    }
}
