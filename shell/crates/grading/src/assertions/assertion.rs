//! What an assertion is, and what the kinds share.

use anyhow::{Result, ensure};
use nexus_record::journal::{Journal, Line, PROGRAM_EXIT};
use nexus_record::wire::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::result::AssertionResult;
use crate::checks::Checker;

pub struct Evidence<'a> {
    /// The events of this run.
    pub observed: &'a [Line],
    pub golden: Option<&'a Journal>,
    /// The events whose times are real: the recorded ones, in a replay.
    pub timed: &'a [Line],
    pub response: &'a Response,
}

impl Evidence<'_> {
    pub fn is_of_program(&self) -> bool {
        self.observed.iter().any(|line| line.kind == PROGRAM_EXIT)
    }

    /// The outcome of a check on tools that cannot fail. A program chooses which tools to show in each
    /// run, so there the check may be sound, and must not get the trial left out.
    pub fn vacuous(&self, why: &str) -> AssertionResult {
        match self.is_of_program() {
            true => AssertionResult::skipped(why),
            false => AssertionResult::invalid(why),
        }
    }

    /// The case's recording, if Go Nexus wrote that.
    pub fn go_journal(&self) -> Option<&Journal> {
        self.golden.filter(|golden| golden.header.nexus.is_none())
    }
}

pub trait Assertion {
    /// Refuses a spec that could never fail, or never run.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it has no limit. Go Nexus writes such budgets, and `baseline` reads their figures.
    fn only_measures(&self) -> bool {
        false
    }

    /// Whether it compares a run with a case's recording.
    fn needs_recording(&self) -> bool {
        false
    }

    fn apply(&self, evidence: &Evidence, checker: &mut Checker) -> AssertionResult;
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "give a text, or a list of texts")]
pub enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a range, such as {min: 1, max: 1}"
)]
pub struct Range {
    pub min: Option<u64>,
    pub max: Option<u64>,
}

impl Range {
    pub const AT_LEAST_ONE: Self = Self {
        min: Some(1),
        max: None,
    };
    pub const NEVER: Self = Self {
        min: None,
        max: Some(0),
    };

    pub fn least(self) -> u64 {
        self.min.unwrap_or_default()
    }

    /// The upper limit. Beside a `min` above it, Go Nexus's cases write 0 for no limit.
    pub fn most(self) -> Option<u64> {
        self.max.filter(|max| *max > 0 || self.least() == 0)
    }

    pub fn admits_all(self) -> bool {
        self.least() == 0 && self.most().is_none()
    }

    pub fn complaint(self, what: &str, count: u64) -> Option<String> {
        let expected = match self.most() {
            _ if count < self.least() => format!("at least {}", self.least()),
            Some(0) if count > 0 => "none".to_owned(),
            Some(max) if count > max => format!("at most {max}"),
            _ => return None,
        };
        Some(format!("{what}: {count}, and {expected} expected"))
    }
}

pub fn require(condition: bool, what: &str) -> Result<()> {
    ensure!(condition, "it needs {what}");
    Ok(())
}

/// A value as Go Nexus compares it.
pub fn printed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        _ => value.to_string(),
    }
}

/// Whether a value has the expected text. A number may be spelt in another way, as `1.50` is.
pub fn is_as_expected(found: &Value, expected: &Value) -> bool {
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
