//! What became of one case between two reports.

use nexus_grading::{LatencyFigures, TokenFigures};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::noise::{Fall, Noise};
use crate::compare::pairs::{Side, differences_in_making};
use crate::report::Status;
use crate::statistics::mean;

/// A fall of less than this is no regression, however sure it is.
pub const SMALLEST_FALL: f64 = 0.05;
/// A case has collapsed if every trial is now this far below every earlier one.
const COLLAPSE: f64 = 0.5;
/// The mean after which earning nothing is a collapse, as it is after earning something in every trial.
const WIPEOUT: f64 = 0.8 - 1e-9;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    New,
    Missing,
    Regression,
    Recovery,
    /// It had earned something, and now has only errors.
    Error,
}

#[derive(Serialize)]
pub struct Change<'a> {
    pub case_id: &'a str,
    pass_before: bool,
    pass_after: bool,
    pub score_before: Option<f64>,
    pub score_after: Option<f64>,
    #[serde(serialize_with = "without_needless_point")]
    score_delta: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_p50_ms_after: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_p95_ms_after: Option<i64>,
    latency_p50_ms_delta: i64,
    latency_p95_ms_delta: i64,
    tokens_delta: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
    /// How its trials differ in what produced them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// The latency before and after, where a `latency` assertion measured it.
    #[serde(skip)]
    pub p95_ms: [Option<f64>; 2],
}

impl Side<'_> {
    pub fn is_unsteady(&self) -> bool {
        self.scores().windows(2).any(|pair| pair[0] != pair[1])
    }

    /// Every trial that has a score passed, and there is one.
    fn passes(&self) -> bool {
        self.has(Status::Passed)
            && self
                .0
                .iter()
                .all(|trial| trial.pass || trial.score.is_none())
    }

    /// The mean over the trials, from the first assertion of the kind in each.
    fn figure<T: DeserializeOwned>(&self, kind: &str, read: fn(T) -> u64) -> Option<f64> {
        let scored = self.0.iter().filter(|trial| trial.score.is_some());
        let figures = scored.filter_map(|trial| {
            let first = trial.outcomes().iter().find(|it| it.kind == kind)?;
            Some(read(T::deserialize(&first.diagnostics).ok()?) as f64)
        });
        mean(&figures.collect::<Vec<_>>())
    }

    /// Whether its scores are clearly below the other's.
    fn is_below(&self, other: &Self, noise: Noise) -> bool {
        let (these, those) = (self.scores(), other.scores());
        let Some(fall) = Fall::between(&those, &these) else {
            return false;
        };
        let is_far_below = these
            .iter()
            .all(|low| those.iter().all(|high| high - low >= COLLAPSE));
        let is_wiped_out = these.iter().all(|score| *score == 0.0)
            && (fall.size >= WIPEOUT || those.iter().all(|score| *score >= SMALLEST_FALL));
        let has_collapsed =
            is_far_below || is_wiped_out || other.passes() && !self.has(Status::Passed);
        has_collapsed && !noise.may_flip(these.len() + those.len())
            || fall.size >= SMALLEST_FALL && fall.is_beyond_chance_among(noise.varying)
    }
}

impl<'a> Change<'a> {
    pub fn between(case_id: &'a str, sides: &[Side; 2], noise: Noise) -> Self {
        let [before, after] = sides;
        let [score_before, score_after] = [before, after].map(Side::mean);
        let is_lost = score_after.is_none() && score_before.is_some_and(|score| score > 0.0);
        let note = if before.0.is_empty() {
            Some(Note::New)
        } else if after.0.is_empty() {
            Some(Note::Missing)
        } else if is_lost || after.is_below(before, noise) {
            Some(if after.has(Status::Failed) || after.has(Status::Passed) {
                Note::Regression
            } else {
                Note::Error
            })
        } else {
            (before.is_below(after, noise) || score_before.is_none() && after.passes())
                .then_some(Note::Recovery)
        };
        let p50_ms = [before, after]
            .map(|side| side.figure(LatencyFigures::KIND, |it: LatencyFigures| it.p50_ms));
        let p95_ms = [before, after]
            .map(|side| side.figure(LatencyFigures::KIND, |it: LatencyFigures| it.p95_ms));
        let tokens = [before, after].map(|side| {
            side.figure(TokenFigures::KIND, |it: TokenFigures| {
                it.total_input.saturating_add(it.total_output)
            })
        });
        let delta = |[before, after]: [Option<f64>; 2]| {
            after
                .zip(before)
                .map_or(0.0, |(after, before)| after - before)
        };
        let shown =
            |[_, after]: [Option<f64>; 2]| after.map(|ms| ms.round() as i64).filter(|ms| *ms != 0);
        Self {
            case_id,
            pass_before: before.passes(),
            pass_after: after.passes(),
            score_before,
            score_after,
            score_delta: delta([score_before, score_after]),
            latency_p50_ms_after: shown(p50_ms),
            latency_p95_ms_after: shown(p95_ms),
            latency_p50_ms_delta: delta(p50_ms).round() as i64,
            latency_p95_ms_delta: delta(p95_ms).round() as i64,
            tokens_delta: delta(tokens).round() as i64,
            note,
            differences: differences_in_making(sides),
            p95_ms,
        }
    }
}

/// Writes a whole number as an integer, as Go Nexus's readers take −1, 0 and 1.
fn without_needless_point<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        out.serialize_i64(*number as i64)
    } else {
        out.serialize_f64(*number)
    }
}
