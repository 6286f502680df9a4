//! `assertions.yaml`: its kinds, and what applying one gives.

mod answer;
mod budgets;
mod events;
mod tools;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nexus_contract::json::drop_needless_points;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::budgets::{LatencyFigures, TokenFigures};
use super::checks::Checker;
use crate::journal::{Journal, Line};
use crate::wire::Response;
use crate::{bundle, stderr};

pub struct Evidence<'a> {
    /// The events of this run.
    pub observed: &'a [Line],
    pub golden: Option<&'a Journal>,
    /// The events whose times are real: the recorded ones, in a replay.
    pub timed: &'a [Line],
    pub response: &'a Response,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssertionResult {
    pub kind: String,
    pub pass: bool,
    /// Nothing could be checked. It counts as a pass, as Go Nexus's readers know no third state.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// It passed, and `message` says which part of it could not be checked.
    #[serde(skip)]
    pub partly_skipped: bool,
    /// It did not pass because it could not be applied, which is not the agent's doing.
    #[serde(skip)]
    pub errored: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub diagnostics: Value,
}

impl AssertionResult {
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

    fn skipped(why: &str) -> Self {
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

    pub fn runner_error(message: String) -> Self {
        Self {
            kind: "runner".to_owned(),
            errored: true,
            message,
            ..Self::default()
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

/// Also gives the keys that the kind does not have.
type Parser = fn(&Map<String, Value>) -> Result<(Box<dyn Assertion>, Vec<String>)>;

/// The keys whose values are the user's own data.
const FREE_FORM: [&str; 3] = ["args", "json_schema", "where"];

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
    ("command", parse::<answer::CommandSucceeds>),
];

fn parse<T: Assertion + Serialize + DeserializeOwned + 'static>(
    spec: &Map<String, Value>,
) -> Result<(Box<dyn Assertion>, Vec<String>)> {
    let assertion: T = serde_json::from_value(Value::Object(spec.clone()))?;
    assertion.validate()?;
    let known = serde_json::to_value(&assertion)?;
    Ok((
        Box::new(assertion),
        spec.keys()
            .filter(|key| known.get(key).is_none())
            .cloned()
            .collect(),
    ))
}

/// A range in which a `max` of 0 means no limit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, expecting = "a range, such as {min: 1, max: 1}")]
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

pub struct Assertions {
    deterministic: Vec<(&'static str, Box<dyn Assertion>)>,
    rubrics: Vec<String>,
}

impl Assertions {
    pub fn load(path: &Path) -> Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(expecting = "a mapping with the lists `deterministic` and `semantic`")]
        struct File {
            deterministic: Option<Vec<Map<String, Value>>>,
            semantic: Option<Vec<Value>>,
            #[serde(flatten)]
            others: Map<String, Value>,
        }

        // Go Nexus ignores unknown keys, so its cases must load; but a typo could hide a check.
        let ignore = |place: &str, key: &String| {
            stderr::warn(format_args!("{place}: the unknown key `{key}` is ignored"))
        };
        let mut tree: serde_yaml::Value = bundle::read_yaml(path)?;
        let file = tree
            .apply_merge()
            .and_then(|()| serde_yaml::from_value::<Option<File>>(tree));
        let file = file
            .with_context(|| path.display().to_string())?
            .unwrap_or_default();
        file.others
            .keys()
            .for_each(|key| ignore(&path.display().to_string(), key));
        let mut deterministic = Vec::new();
        for (index, mut spec) in file.deterministic.into_iter().flatten().enumerate() {
            let place = format!("{}: deterministic[{index}]", path.display());
            spec.retain(|_, value| !value.is_null());
            for (_, setting) in spec
                .iter_mut()
                .filter(|(key, _)| !FREE_FORM.contains(&key.as_str()))
            {
                drop_needless_points(setting);
            }
            let kind = spec.shift_remove("kind").unwrap_or_default();
            let unknown = || {
                format!(
                    "{place}: unknown kind {kind}; use one of {}",
                    KINDS.map(|(name, _)| name).join(", ")
                )
            };
            let (name, parse) = KINDS
                .into_iter()
                .find(|(name, _)| kind == *name)
                .with_context(unknown)?;
            let (assertion, others) = parse(&spec).with_context(|| format!("{place} ({name})"))?;
            others.iter().for_each(|key| ignore(&place, key));
            deterministic.push((name, assertion));
        }
        let rubrics = file.semantic.iter().flatten().map(|spec| {
            spec.as_str()
                .or(spec["rubric"].as_str())
                .unwrap_or_default()
                .to_owned()
        });
        Ok(Self {
            deterministic,
            rubrics: rubrics.collect(),
        })
    }

    pub fn evaluate(&self, evidence: &Evidence, checker: &mut Checker) -> Vec<AssertionResult> {
        let named = |kind: &str, outcome| AssertionResult {
            kind: kind.to_owned(),
            ..outcome
        };
        let mut outcomes: Vec<_> = self
            .deterministic
            .iter()
            .map(|(kind, assertion)| named(kind, assertion.apply(evidence, checker)))
            .collect();
        outcomes.extend(self.rubrics.iter().map(|rubric| {
            let outcome = match checker.verdict(rubric, &evidence.response.final_assistant_message)
            {
                None => AssertionResult::skipped("the judge grades under --full"),
                Some(Err(error)) => AssertionResult::error(&error),
                Some(Ok(verdict)) => AssertionResult {
                    pass: verdict.pass,
                    message: verdict.reason,
                    ..AssertionResult::of([], json!({ "rubric": rubric }))
                },
            };
            named("semantic", outcome)
        }));
        outcomes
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
