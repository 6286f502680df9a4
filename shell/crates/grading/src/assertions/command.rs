//! The assertion on what the agent left in its workspace.

use anyhow::Result;
use nexus_base::Cause;
use nexus_contract::duration;
use nexus_environment::MAX_ARGUMENT_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::assertion::{Assertion, Evidence, require};
use super::result::AssertionResult;
use crate::checks::Checker;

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
