//! `assertions.yaml`: its kinds, and what applying one gives.

mod answer;
mod budgets;
mod events;
mod file;
mod result;
mod schema;
mod tools;
mod written;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value, json};

pub use self::budgets::{LatencyFigures, TokenFigures};
pub use self::result::AssertionResult;
use super::checks::{Checker, Judge};
use crate::failure::Cause;
use crate::journal::{Journal, Line};
use crate::wire::Response;

pub struct Evidence<'a> {
    /// The events of this run.
    pub observed: &'a [Line],
    pub golden: Option<&'a Journal>,
    /// The events whose times are real: the recorded ones, in a replay.
    pub timed: &'a [Line],
    pub response: &'a Response,
}

impl Evidence<'_> {
    /// The case's recording, if Go Nexus wrote that.
    fn go_journal(&self) -> Option<&Journal> {
        self.golden.filter(|golden| golden.header.nexus.is_none())
    }
}

trait Assertion {
    /// Refuses a spec that could never fail, or never run.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Go Nexus writes budgets with no limit, and `baseline` reads their figures.
    fn only_measures(&self) -> bool {
        false
    }

    /// Whether it compares a run with a case's recording.
    fn needs_recording(&self) -> bool {
        false
    }

    fn apply(&self, evidence: &Evidence, checker: &mut Checker) -> AssertionResult;
}

/// Also gives the keys that the kind has.
type Parser = fn(&Map<String, Value>) -> Result<(Box<dyn Assertion>, Vec<String>)>;

const COMMAND: &str = "command";
const KINDS: [(&str, Parser); 12] = [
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
    (COMMAND, parse::<answer::CommandSucceeds>),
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

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a range, such as {min: 1, max: 1}"
)]
struct Range {
    min: Option<u64>,
    max: Option<u64>,
}

impl Range {
    const AT_LEAST_ONE: Self = Self {
        min: Some(1),
        max: None,
    };
    const NEVER: Self = Self {
        min: None,
        max: Some(0),
    };

    fn least(self) -> u64 {
        self.min.unwrap_or_default()
    }

    /// Beside a `min` above it, Go Nexus's cases write 0 for no limit.
    fn most(self) -> Option<u64> {
        self.max.filter(|max| *max > 0 || self.least() == 0)
    }

    fn admits_all(self) -> bool {
        self.least() == 0 && self.most().is_none()
    }

    fn complaint(self, what: &str, count: u64) -> Option<String> {
        let expected = match self.most() {
            _ if count < self.least() => format!("at least {}", self.least()),
            Some(0) if count > 0 => "none".to_owned(),
            Some(max) if count > max => format!("at most {max}"),
            _ => return None,
        };
        Some(format!("{what}: {count}, and {expected} expected"))
    }
}

#[derive(Default)]
pub struct Assertions {
    deterministic: Vec<(&'static str, Box<dyn Assertion>)>,
    rubrics: Vec<String>,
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
        self.kinds().any(|kind| kind == COMMAND)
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
        let grade = |rubric: &String| match checker.verdict(
            rubric,
            &evidence.response.final_assistant_message,
            judge,
        ) {
            None => AssertionResult::skipped("the judge grades under --full"),
            Some(Err(error)) => AssertionResult::error(&error, Cause::Judge),
            Some(Ok(verdict)) => AssertionResult {
                pass: verdict.pass,
                message: verdict.reason,
                ..AssertionResult::of([], json!({ "rubric": rubric }))
            },
        };
        self.rubrics
            .iter()
            .map(grade)
            .map(|outcome| outcome.of_kind(AssertionResult::SEMANTIC))
            .collect()
    }
}

fn require(condition: bool, what: &str) -> Result<()> {
    ensure!(condition, "it needs {what}");
    Ok(())
}

/// A value as Go Nexus compares it.
fn printed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        _ => value.to_string(),
    }
}

/// Whether a value has the expected text. A number may be spelt in another way, as `1.50` is.
fn is_as_expected(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && found
                    .iter()
                    .zip(expected)
                    .all(|(a, b)| is_as_expected(a, b))
        }
        (Value::Object(found), Value::Object(expected)) => {
            let has = |(key, value)| {
                found
                    .get::<String>(key)
                    .is_some_and(|found| is_as_expected(found, value))
            };
            found.len() == expected.len() && expected.iter().all(has)
        }
        (Value::Number(_), Value::String(text)) => serde_json::from_str::<Number>(text)
            .is_ok_and(|number| printed(&number.into()) == printed(found)),
        (Value::Bool(found), Value::String(text)) => text.eq_ignore_ascii_case(&found.to_string()),
        _ => printed(found) == printed(expected),
    }
}
