//! Assertions on tokens, time, cost and steps. For the first two, as in Go Nexus, a limit of 0 means none.

use anyhow::{Result, anyhow};
use nexus_base::Cause;
use nexus_contract::events::Kind;
use nexus_contract::tally::Tokens;
use nexus_record::journal::{Cost, Figures, percentile};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::assertion::{Assertion, Evidence, Range, require};
use super::result::AssertionResult;
use crate::checks::Checker;

fn over(what: &str, value: u64, max: u64) -> Option<String> {
    Range {
        min: None,
        max: (max > 0).then_some(max),
    }
    .complaint(what, value)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenLimits {
    max_input_tokens: u64,
    max_output_tokens: u64,
    per_turn: bool,
}

/// The diagnostics of `token_budget`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenFigures {
    pub total_input: u64,
    pub total_output: u64,
    #[serde(skip_deserializing)]
    per_turn: Vec<Tokens>,
}

impl TokenFigures {
    pub const KIND: &str = "token_budget";
}

impl Assertion for TokenLimits {
    fn only_measures(&self) -> bool {
        self.max_input_tokens == 0 && self.max_output_tokens == 0
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let Figures {
            tokens: total,
            tokens_by_turn: per_turn,
            ..
        } = Figures::of(evidence.observed);
        let budgeted = if self.per_turn {
            &per_turn[..]
        } else {
            &[total]
        };
        let complaints = budgeted.iter().flat_map(|tokens| {
            [
                over("input tokens", tokens.input, self.max_input_tokens),
                over("output tokens", tokens.output, self.max_output_tokens),
            ]
        });
        let complaints: Vec<_> = complaints.flatten().collect();
        AssertionResult::of(
            complaints,
            json!(TokenFigures {
                total_input: total.input,
                total_output: total.output,
                per_turn
            }),
        )
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    p50_ms: u64,
    p95_ms: u64,
}

/// The diagnostics of `latency`.
#[derive(Serialize, Deserialize)]
pub struct LatencyFigures {
    #[serde(skip_deserializing)]
    durations_ms: Vec<u64>,
    #[serde(default)]
    pub p50_ms: u64,
    pub p95_ms: u64,
}

impl LatencyFigures {
    pub const KIND: &str = "latency";
}

impl Assertion for Latency {
    fn only_measures(&self) -> bool {
        self.p50_ms == 0 && self.p95_ms == 0
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let durations_ms = Figures::of(evidence.timed).turn_durations;
        if durations_ms.is_empty() {
            return AssertionResult::of([], json!({ "note": "no turn was completed" }));
        }
        let [p50_ms, p95_ms] = [50, 95].map(|rank| percentile(&durations_ms, rank));
        let complaints = [
            over("p50 in ms", p50_ms, self.p50_ms),
            over("p95 in ms", p95_ms, self.p95_ms),
        ];
        let figures = json!(LatencyFigures {
            durations_ms,
            p50_ms,
            p95_ms
        });
        AssertionResult::of(complaints.into_iter().flatten(), figures)
    }
}

/// A limit on what the agent's model calls cost. The judge's do not count.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CostLimit {
    max_usd: f64,
}

impl Assertion for CostLimit {
    fn validate(&self) -> Result<()> {
        require(self.max_usd >= 0.0, "a `max_usd` of 0 or more")
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let Some(usd) = Cost::of(evidence.timed).usd else {
            let unknown = anyhow!("the cost is unknown; give the model's `pricing` in the config");
            return AssertionResult::error(&unknown, Cause::Unchecked);
        };
        // A sum of prices is not exact.
        let complaint = (usd > self.max_usd * (1.0 + 1e-9)).then(|| {
            format!(
                "it cost ${usd:.6}, and at most ${} is allowed",
                self.max_usd
            )
        });
        AssertionResult::of(complaint, json!({ "cost_usd": usd }))
    }
}

/// A range for the number of model calls, subagents' included.
#[derive(Serialize, Deserialize)]
pub struct Steps(Range);

impl Assertion for Steps {
    fn validate(&self) -> Result<()> {
        require(!self.0.admits_all(), "a `min` above 0 or a `max`")
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let calls = evidence
            .observed
            .iter()
            .filter(|it| it.is(Kind::LlmRequest));
        let steps = calls.count() as u64;
        AssertionResult::of(
            self.0.complaint("model calls", steps),
            json!({ "steps": steps }),
        )
    }
}
