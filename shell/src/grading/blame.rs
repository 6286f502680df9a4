//! Whose doing it is that a run failed. Only the agent's counts against its score.

use nexus_contract::events::{Event, Kind, means_too_long};

use super::assertions::AssertionResult;
use crate::failure::{ErrorCode, Failure};
use crate::journal::{Line, RunEnd};
use crate::{signals, stderr};

#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    /// It ran out of time, steps or tokens, or made a mistake that ends a run.
    Agent,
    Provider,
    /// The machine, the config, a grant or a signal. Nothing is left that is worth grading.
    Setup,
}

impl Blame {
    pub fn of(failure: &Failure, lines: &[Line]) -> Self {
        if failure.is_host_fault() || signals::caught().is_some() {
            return Self::Setup;
        }
        let since_last_reply = lines
            .iter()
            .rev()
            .take_while(|line| !line.is(Kind::LlmResponse));
        let mut faults = since_last_reply.filter_map(|line| match line.event()? {
            Event::LlmError(fault) => Some(fault),
            _ => None,
        });
        let end = lines.last().and_then(|line| line.parse::<RunEnd>().ok());
        let is_providers = match failure.code {
            ErrorCode::Timeout => faults.any(|fault| fault.retry_in_ms.is_some()),
            ErrorCode::RunFailed if end.is_some_and(|end| end.stopped) => false,
            ErrorCode::RunFailed => faults.next().is_some_and(|fault| {
                // To outgrow the window, or to write what is barred, is the agent's doing.
                !means_too_long(&fault.error)
                    && !fault.error.to_lowercase().contains("content filter")
            }),
            _ => return Self::Setup,
        };
        if is_providers {
            Self::Provider
        } else {
            Self::Agent
        }
    }

    pub fn outcome(self, failure: &Failure) -> AssertionResult {
        let message = stderr::one_line(&failure.to_string());
        match self {
            Self::Agent => AssertionResult::runner_failure(message),
            Self::Provider | Self::Setup => AssertionResult::runner_error(message),
        }
    }
}

/// What is wrong with a case itself, such that it fails: an assertion is invalid, or its
/// recording no longer stands for it.
#[derive(Debug)]
pub struct Flaw(pub String);

impl std::fmt::Display for Flaw {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Flaw {}
