//! Means, and how far they may be from the truth.

use std::f64::consts::FRAC_PI_2;

const CONFIDENCE: f64 = 0.95;
/// The normal distribution's bound for that.
const Z: f64 = 1.959_963_984_540_054;

/// The bounds between which the true mean lies 19 times in 20.
pub type Interval = [f64; 2];

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn standard_error(values: &[f64]) -> Option<f64> {
    let (mean, count) = (mean(values)?, values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (values.len() > 1).then(|| (squares / (count - 1.0) / count).sqrt())
}

/// Student's interval. It needs two values.
pub fn t_interval(values: &[f64]) -> Option<Interval> {
    let (mean, error) = (mean(values)?, standard_error(values)?);
    let margin = t_bound(values.len() - 1) * error;
    Some([mean - margin, mean + margin])
}

/// Wilson's interval if each score is 0 or 1, since Student's claims certainty when all pass.
pub fn interval_of_scores(scores: &[f64]) -> Option<Interval> {
    let (rate, count) = (
        mean(scores).filter(|_| scores.len() > 1)?,
        scores.len() as f64,
    );
    let bounds = if scores.iter().all(|score| [0.0, 1.0].contains(score)) {
        let pull = Z * Z / count;
        let margin = Z * ((rate * (1.0 - rate) + pull / 4.0) / count).sqrt();
        [-margin, margin].map(|margin| (rate + pull / 2.0 + margin) / (1.0 + pull))
    } else {
        t_interval(scores)?
    };
    let are_shares = scores.iter().all(|score| (0.0..=1.0).contains(score));
    Some(bounds.map(|bound| {
        if are_shares {
            bound.clamp(0.0, 1.0)
        } else {
            bound
        }
    }))
}

/// The t within which, on either side of 0, Student's distribution has [`CONFIDENCE`] of its weight.
fn t_bound(freedom: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..f64::MANTISSA_DIGITS {
        let middle = f64::midpoint(low, high);
        match weight_within(middle, freedom) < CONFIDENCE {
            true => low = middle,
            false => high = middle,
        }
    }
    (freedom as f64).sqrt() * low.tan()
}

/// For t = √freedom · tan(angle), by Abramowitz and Stegun's 26.7.3 and 26.7.4.
fn weight_within(angle: f64, freedom: usize) -> f64 {
    let ((sin, cos), is_odd) = (angle.sin_cos(), freedom % 2 == 1);
    let (mut sum, mut term) = (0.0, if is_odd { cos } else { 1.0 });
    for power in (freedom % 2..freedom).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if is_odd {
        (angle + sin * sum) / FRAC_PI_2
    } else {
        sin * sum
    }
}

/// Trials that pass at a given rate, the same on every run.
#[cfg(test)]
pub fn seeded_trials() -> impl FnMut(f64) -> f64 {
    let mut state = 7_u64;
    move |rate| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        f64::from(((state >> 11) as f64) < rate * (1_u64 << 53) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_are_those_of_the_tables() {
        for (freedom, bound) in [
            (1, 12.7062),
            (2, 4.3027),
            (5, 2.5706),
            (30, 2.0423),
            (99_999, 1.96),
        ] {
            assert!((t_bound(freedom) - bound).abs() < 1e-4, "{freedom}");
        }
    }
}
