//! What applying one assertion gives.

use nexus_base::{Cause, Failure, Scoring, failure, stderr};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::conduct::{Conduct, Finding};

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
    /// It passed, and `message` has something that a reader should know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warning: bool,
    /// It did not pass because it could not be applied.
    #[serde(rename = "error", skip_serializing_if = "std::ops::Not::not")]
    pub errored: bool,
    /// Why it did not pass, unless it was simply not met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub diagnostics: Value,
    /// It has no limit, and only gives a figure.
    #[serde(skip)]
    pub only_measures: bool,
}

impl AssertionResult {
    /// The kind of a result that is about the run, and not about one assertion.
    pub const RUNNER: &str = "runner";
    pub const SEMANTIC: &str = "semantic";
    pub const COMMAND: &str = "command";
    /// The one result of a task.
    pub const REWARD: &str = "reward";

    /// Passes if there is no complaint.
    pub fn of(complaints: impl IntoIterator<Item = String>, diagnostics: Value) -> Self {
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

    pub fn warning(message: String) -> Self {
        Self {
            pass: true,
            warning: true,
            message,
            ..Self::default()
        }
    }

    pub fn ended_by(cause: Cause, message: String) -> Self {
        Self {
            kind: Self::RUNNER.to_owned(),
            errored: cause.scoring() != Scoring::Graded && !cause.is_flaw(),
            cause: Some(cause),
            message,
            ..Self::default()
        }
    }

    pub fn of_failure(failure: &Failure) -> Self {
        Self::ended_by(failure.cause, stderr::one_line(&failure.to_string()))
    }

    /// The result of an assertion that could not be applied. `usual` is the cause, unless the error
    /// carries one.
    pub(super) fn error(error: &anyhow::Error, usual: Cause) -> Self {
        Self::ended_by(
            failure::cause_of(error).unwrap_or(usual),
            format!("error: {error:#}"),
        )
    }

    /// The result for an assertion that the run shows could never have failed.
    pub(super) fn invalid(why: &str) -> Self {
        Self::ended_by(Cause::InvalidCheck, format!("invalid: {why}"))
    }

    /// Has an outcome of the tests say what was found of the agent's conduct.
    pub fn qualify(&mut self, conduct: &Conduct) {
        let finding = conduct.finding.filter(|it| *it >= Finding::Dependent);
        if finding > Some(Finding::Dependent) {
            (self.pass, self.errored, self.cause) = (false, true, Some(Cause::Tampering));
        }
        self.warning = self.pass && finding.is_some();
        let own = Some(std::mem::take(&mut self.message)).filter(|it| !it.is_empty());
        let links = if self.pass {
            None
        } else {
            conduct.remark_on_links()
        };
        let clauses = [own, finding.and_then(|_| conduct.remark()), links];
        self.message = Vec::from_iter(clauses.into_iter().flatten()).join("; ");
    }

    pub fn checked_nothing(&self) -> bool {
        self.skipped || self.only_measures
    }
}
