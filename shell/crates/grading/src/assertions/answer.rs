//! Assertions on what the agent left: its answer and its workspace.

use anyhow::Result;
use nexus_base::{Cause, clip};
use nexus_contract::duration;
use nexus_contract::json::unfenced;
use nexus_environment::MAX_ARGUMENT_BYTES;
use nexus_host::Patterns;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::assertion::{Assertion, Evidence, require};
use super::result::AssertionResult;
use super::schema;
use crate::checks::Checker;

/// Every condition that is given must hold.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinalAnswer {
    /// Space around either side is ignored.
    equals: Option<String>,
    contains: Option<String>,
    regex: Option<String>,
    json_schema: Option<Value>,
}

impl FinalAnswer {
    fn complaints(&self, answer: &str) -> Result<Vec<String>> {
        let mut complaints = Vec::new();
        if let Some(wanted) = self.equals.iter().find(|it| it.trim() != answer.trim()) {
            complaints.push(format!("the answer is not {wanted:?}"));
        }
        if let Some(part) = self.contains.iter().find(|part| !answer.contains(*part)) {
            complaints.push(format!("the answer does not contain {part:?}"));
        }
        if let Some(regex) = &self.regex
            && Patterns::search(regex, &[answer])? == [false]
        {
            complaints.push(format!("the answer does not match {regex}"));
        }
        if let Some(schema) = &self.json_schema {
            let violation = Patterns::validate(&schema.to_string(), unfenced(answer))?;
            complaints.extend(
                violation.map(|cause| format!("the answer does not fit the schema: {cause}")),
            );
        }
        if !complaints.is_empty() {
            complaints.push(format!("it is {:?}", clip(answer)));
        }
        Ok(complaints)
    }
}

impl Assertion for FinalAnswer {
    fn validate(&self) -> Result<()> {
        let any = self.equals.is_some()
            || self.contains.is_some()
            || self.regex.is_some()
            || self.json_schema.is_some();
        require(any, "`equals`, `contains`, `regex` or `json_schema`")?;
        require(
            self.contains.as_ref().is_none_or(|part| !part.is_empty()),
            "some text in `contains`",
        )?;
        // With nothing that looks ahead, what matches no text at all matches the start of any.
        if let Some(regex) = self.regex.as_ref().filter(|regex| {
            !["$", r"\z", r"\b", r"\B"]
                .iter()
                .any(|ahead| regex.contains(ahead))
        }) {
            require(
                Patterns::search(regex, &[""])? == [false],
                "a pattern in `regex` that some answer would not match",
            )?;
        }
        self.json_schema
            .iter()
            .try_for_each(schema::refuse_unknown_keywords)?;
        self.complaints("").map(drop)
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let answer = &evidence.response.final_assistant_message;
        self.complaints(answer).map_or_else(
            |error| AssertionResult::error(&error, Cause::Internal),
            |complaints| AssertionResult::of(complaints, json!({ "answer": answer })),
        )
    }
}

/// A confined command that must succeed in the final workspace.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandSucceeds {
    run: String,
    timeout: Option<String>,
}

impl CommandSucceeds {
    fn timeout(&self) -> Result<Option<std::time::Duration>> {
        let timeout = self.timeout.as_deref().map(duration::parse);
        let timeout = timeout.transpose().map_err(anyhow::Error::msg)?;
        require(
            timeout.is_none_or(|timeout| !timeout.is_zero()),
            "a positive `timeout`",
        )
        .map(|()| timeout)
    }
}

impl Assertion for CommandSucceeds {
    fn validate(&self) -> Result<()> {
        require(!self.run.trim().is_empty(), "a command in `run`")?;
        // Or it would not start, and that would pass for the agent's doing.
        require(
            self.run.len() <= MAX_ARGUMENT_BYTES && !self.run.contains('\0'),
            "a `run` of under 128 KiB, with no nul",
        )?;
        self.timeout().map(drop)
    }

    fn apply(&self, _: &Evidence, checker: &mut Checker) -> AssertionResult {
        let result = match self
            .timeout()
            .and_then(|timeout| checker.command(&self.run, timeout))
        {
            Ok(result) => result,
            Err(error) => return AssertionResult::error(&error, Cause::Setup),
        };
        let complaint =
            (!result.succeeded()).then(|| format!("`{}` {}", self.run, result.ending()));
        let last_words = complaint.as_ref().and(result.last_words());
        AssertionResult::of(
            complaint.into_iter().chain(last_words),
            json!({ "run": self.run, "exit_code": result.exit_code, "output": result.output }),
        )
    }
}
