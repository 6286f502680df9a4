//! The kinds of assertion, and a list of them.

use anyhow::Result;
use nexus_base::Cause;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::assertion::{Assertion, Evidence};
use super::budgets::{self, LatencyFigures, TokenFigures};
use super::result::AssertionResult;
use super::{answer, command, events, tools};
use crate::checks::{Checker, Judge};
use crate::rubric::Rubric;

/// Reads one kind of assertion, and gives the keys that the kind has.
type Parser = fn(&Map<String, Value>) -> Result<(Box<dyn Assertion>, Vec<String>)>;

pub const KINDS: [(&str, Parser); 15] = [
    ("event_emitted", parse::<events::Emitted>),
    ("event_count_bounds", parse::<events::CountBounds>),
    ("event_sequence_strict", parse::<events::StrictSequence>),
    ("event_sequence_distance", parse::<events::SequenceDistance>),
    ("tool_invocation_parity", parse::<tools::Parity>),
    (TokenFigures::KIND, parse::<budgets::TokenLimits>),
    (LatencyFigures::KIND, parse::<budgets::Latency>),
    ("final_answer", parse::<answer::FinalAnswer>),
    ("event_not_emitted", parse::<events::NotEmitted>),
    ("tool_called", parse::<tools::Called>),
    ("tool_not_called", parse::<tools::NotCalled>),
    ("tool_order", parse::<tools::Order>),
    ("cost", parse::<budgets::CostLimit>),
    ("steps", parse::<budgets::Steps>),
    (AssertionResult::COMMAND, parse::<command::CommandSucceeds>),
];

fn parse<T: Assertion + Serialize + DeserializeOwned + 'static>(
    spec: &Map<String, Value>,
) -> Result<(Box<dyn Assertion>, Vec<String>)> {
    let assertion: T = serde_json::from_value(Value::Object(spec.clone()))?;
    assertion.validate()?;
    let known = serde_json::to_value(&assertion)?;
    let keys = known.as_object().into_iter().flat_map(Map::keys).cloned();
    Ok((Box::new(assertion), keys.collect()))
}

#[derive(Default)]
pub struct Assertions {
    pub(super) deterministic: Vec<(&'static str, Box<dyn Assertion>)>,
    pub(super) rubrics: Vec<Rubric>,
}

impl Assertions {
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        self.deterministic.iter().map(|(kind, _)| *kind)
    }

    /// Whether no run could fail them.
    pub fn check_nothing(&self) -> bool {
        self.rubrics.is_empty()
            && self
                .deterministic
                .iter()
                .all(|(_, assertion)| assertion.only_measures())
    }

    pub fn runs_commands(&self) -> bool {
        self.kinds().any(|kind| kind == AssertionResult::COMMAND)
    }

    pub fn apply(&self, evidence: &Evidence, checker: &mut Checker) -> Vec<AssertionResult> {
        let apply = |(kind, assertion): &(&str, Box<dyn Assertion>)| AssertionResult {
            only_measures: assertion.only_measures(),
            ..assertion.apply(evidence, checker).of_kind(kind)
        };
        self.deterministic.iter().map(apply).collect()
    }

    pub fn judge(
        &self,
        evidence: &Evidence,
        checker: &mut Checker,
        judge: &mut dyn Judge,
    ) -> Vec<AssertionResult> {
        let grade = |rubric: &Rubric| match checker.verdict(&rubric.about(evidence.response), judge)
        {
            None => AssertionResult::skipped("the judge grades under --full"),
            Some(Err(error)) => AssertionResult::error(&error, Cause::Judge),
            Some(Ok(verdict)) => AssertionResult {
                pass: verdict.pass,
                message: verdict.reason,
                ..AssertionResult::of([], json!({ "rubric": rubric.text }))
            },
        };
        self.rubrics
            .iter()
            .map(grade)
            .map(|outcome| outcome.of_kind(AssertionResult::SEMANTIC))
            .collect()
    }
}
