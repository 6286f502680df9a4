//! `assertions.yaml`: its kinds, and what applying one gives.

mod answer;
mod budgets;
mod events;
mod file;
mod tools;
mod written;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value, json};

pub use self::budgets::{LatencyFigures, TokenFigures};
use super::checks::Checker;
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

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssertionResult {
    pub kind: String,
    pub pass: bool,
    /// Nothing could be checked. It counts as a pass, as Go Nexus's readers know no third state.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// It passed, and `message` says which part of it could not be checked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partly_skipped: bool,
    /// It did not pass because it could not be applied, which is not the agent's doing.
    #[serde(rename = "error", skip_serializing_if = "std::ops::Not::not")]
    pub errored: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub diagnostics: Value,
}

impl AssertionResult {
    /// The kind of a result that is about the run, and not about one assertion.
    pub const RUNNER: &str = "runner";
    pub const SEMANTIC: &str = "semantic";

    /// Passes if there is no complaint.
    fn of(complaints: impl IntoIterator<Item = String>, diagnostics: Value) -> Self {
        let message = complaints.into_iter().collect::<Vec<_>>().join("; ");
        Self {
            pass: message.is_empty(),
            message,
            diagnostics,
            ..Self::default()
        }
    }

    pub fn of_kind(self, kind: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            ..self
        }
    }

    pub fn skipped(why: &str) -> Self {
        Self {
            pass: true,
            skipped: true,
            message: format!("skipped: {why}"),
            ..Self::default()
        }
    }

    fn error(error: &anyhow::Error) -> Self {
        Self {
            errored: true,
            message: format!("error: {error:#}"),
            ..Self::default()
        }
    }

    pub fn runner_failure(message: String) -> Self {
        Self {
            kind: Self::RUNNER.to_owned(),
            message,
            ..Self::default()
        }
    }

    pub fn runner_error(message: String) -> Self {
        Self {
            errored: true,
            ..Self::runner_failure(message)
        }
    }
}

trait Assertion {
    /// Refuses a spec that could never fail, or never run.
    fn validate(&self) -> Result<()> {
        Ok(())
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

/// A range in which a `max` of 0 means no limit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a range, such as {min: 1, max: 1}"
)]
struct Range {
    min: u64,
    max: u64,
}

impl Range {
    const AT_LEAST_ONE: Self = Self { min: 1, max: 0 };

    fn complaint(self, what: &str, count: u64) -> Option<String> {
        match self {
            Self { min, .. } if count < min => {
                Some(format!("{what}: {count}, and at least {min} expected"))
            }
            Self { max, .. } if max > 0 && count > max => {
                Some(format!("{what}: {count}, and at most {max} expected"))
            }
            _ => None,
        }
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

    pub fn runs_commands(&self) -> bool {
        self.kinds().any(|kind| kind == COMMAND)
    }

    pub fn apply(&self, evidence: &Evidence, checker: &mut Checker) -> Vec<AssertionResult> {
        let apply = |(kind, assertion): &(&str, Box<dyn Assertion>)| {
            assertion.apply(evidence, checker).of_kind(kind)
        };
        self.deterministic.iter().map(apply).collect()
    }

    pub fn judge(&self, evidence: &Evidence, checker: &mut Checker) -> Vec<AssertionResult> {
        let judge = |rubric: &String| match checker
            .verdict(rubric, &evidence.response.final_assistant_message)
        {
            None => AssertionResult::skipped("the judge grades under --full"),
            Some(Err(error)) => AssertionResult::error(&error),
            Some(Ok(verdict)) => AssertionResult {
                pass: verdict.pass,
                message: verdict.reason,
                ..AssertionResult::of([], json!({ "rubric": rubric }))
            },
        };
        self.rubrics
            .iter()
            .map(judge)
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
