//! Why a run or a trial ended as it did, and what follows from that.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Deadline,
    StepLimit,
    FuelLimit,
    TokenLimit,
    /// The engine's memory, the journal, or the number of things in flight.
    SizeLimit,
    ContextOverflow,
    PolicyBlock,
    /// A mistake of the model's, or in its input, that ends a run.
    AgentError,

    /// The tests hung, or gave no reward.
    NoReward,
    /// The agent left a machine on which its checks cannot run.
    BrokenMachine,
    /// The agent's work led to a change of user or owner that this machine could only fake.
    FakedUser,
    /// The agent's changes to what the tests run earn the reward by themselves.
    Tampering,

    ProviderKey,
    ProviderCredit,
    RateLimit,
    ProviderOutage,
    /// The provider refused a setting, a model's name or the request's form.
    ProviderRefusal,
    /// The deadline passed, and most of the time went on the provider's faults or its silence.
    ProviderSilence,
    /// Even the first call did not fit the model's window.
    PromptTooLong,

    Host,
    Signal,
    Request,
    ConfigLoad,
    Config,
    MissingGrant,
    McpOutage,
    /// A replay found no recording, or departed from it.
    Replay,
    /// A case, a task or its image cannot be used.
    Setup,
    Judge,
    /// Every assertion was skipped.
    Unchecked,
    /// An assertion is malformed, or cannot fail.
    InvalidCheck,
    /// A recording no longer stands for its case, or cannot be shown to.
    Stale,
    /// A recording has no snapshot, or one that does not stand for what its agent left.
    NotRegradable,
    Internal,
}

/// What a trial that ended so does to the scores.
#[derive(Clone, Copy, PartialEq)]
pub enum Scoring {
    Graded,
    /// The agent may be the reason, so it gains nothing by it.
    AsZero,
    /// No score. It says nothing of the agent, and `--resume` runs it again.
    LeftOut,
}

impl Cause {
    pub fn scoring(self) -> Scoring {
        match self {
            Self::Deadline
            | Self::StepLimit
            | Self::FuelLimit
            | Self::TokenLimit
            | Self::SizeLimit
            | Self::ContextOverflow
            | Self::PolicyBlock
            | Self::AgentError => Scoring::Graded,
            Self::NoReward | Self::BrokenMachine | Self::FakedUser | Self::Tampering => {
                Scoring::AsZero
            }
            _ => Scoring::LeftOut,
        }
    }

    pub fn is_left_out(self) -> bool {
        self.scoring() == Scoring::LeftOut
    }

    /// Whether the run got under way, and only its model failed it.
    pub fn is_providers(self) -> bool {
        matches!(
            self,
            Self::ProviderKey
                | Self::ProviderCredit
                | Self::RateLimit
                | Self::ProviderOutage
                | Self::ProviderRefusal
                | Self::ProviderSilence
                | Self::PromptTooLong
        )
    }

    /// Whether the same request may succeed later, with nothing mended and no favour to the agent.
    pub fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::RateLimit
                | Self::ProviderOutage
                | Self::ProviderSilence
                | Self::McpOutage
                | Self::Host
                | Self::Signal
        )
    }

    /// Whether the case itself is wrong. Its trial fails, and has no score.
    pub fn is_flaw(self) -> bool {
        matches!(self, Self::InvalidCheck | Self::Stale)
    }

    pub fn code(self) -> ErrorCode {
        match self {
            Self::Request => ErrorCode::InvalidRequest,
            Self::ConfigLoad => ErrorCode::ConfigLoad,
            Self::Config | Self::MissingGrant | Self::McpOutage => ErrorCode::EngineBoot,
            Self::Deadline
            | Self::StepLimit
            | Self::FuelLimit
            | Self::ProviderSilence
            | Self::Signal => ErrorCode::Timeout,
            Self::Internal => ErrorCode::Internal,
            _ => ErrorCode::RunFailed,
        }
    }

    /// An error that is also of this cause, and reads as `message` alone.
    pub fn error(self, message: impl Into<String>) -> anyhow::Error {
        Caused(self, message.into()).into()
    }
}

#[derive(Debug)]
pub struct Caused(pub Cause, String);

impl Display for Caused {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.1)
    }
}

impl std::error::Error for Caused {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    InvalidRequest,
    ConfigLoad,
    EngineBoot,
    RunFailed,
    Timeout,
    Internal,
}

impl Display for ErrorCode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
