//! Assertions on tokens and time. A limit of 0 means none.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Assertion, Checker, Evidence, Outcome, Range};
use crate::journal::measure;

fn over(what: &str, value: u64, max: u64) -> Option<String> {
    Range { min: 0, max }.complaint(what, value)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenBudget {
    max_input_tokens: u64,
    max_output_tokens: u64,
    per_turn: bool,
}

impl Assertion for TokenBudget {
    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> Outcome {
        let (total, by_turn) = (
            measure::tokens(evidence.observed),
            measure::tokens_by_turn(evidence.observed),
        );
        let budgeted = if self.per_turn {
            &by_turn[..]
        } else {
            &[total]
        };
        let complaints = budgeted.iter().flat_map(|tokens| {
            [
                over("input tokens", tokens.input, self.max_input_tokens),
                over("output tokens", tokens.output, self.max_output_tokens),
            ]
        });
        Outcome::of(
            complaints.flatten(),
            json!({ "total_input": total.input, "total_output": total.output, "per_turn": by_turn }),
        )
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    p50_ms: u64,
    p95_ms: u64,
}

impl Assertion for Latency {
    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> Outcome {
        let durations = measure::turn_durations(evidence.timed);
        if durations.is_empty() {
            return Outcome::of([], json!({ "note": "no turn was completed" }));
        }
        let [p50, p95] = [50, 95].map(|rank| measure::percentile(&durations, rank));
        let complaints = [
            over("p50 in ms", p50, self.p50_ms),
            over("p95 in ms", p95, self.p95_ms),
        ];
        Outcome::of(
            complaints.into_iter().flatten(),
            json!({ "durations_ms": durations, "p50_ms": p50, "p95_ms": p95 }),
        )
    }
}
