//! How hard a model should think, in words and in tokens.

use crate::host;

keywords! { pub enum Effort { None, Minimal, Low, Medium, High, Xhigh, Max } }

impl From<host::Effort> for Effort {
    fn from(effort: host::Effort) -> Self {
        match effort {
            host::Effort::None => Self::None,
            host::Effort::Minimal => Self::Minimal,
            host::Effort::Low => Self::Low,
            host::Effort::Medium => Self::Medium,
            host::Effort::High => Self::High,
            host::Effort::Xhigh => Self::Xhigh,
            host::Effort::Max => Self::Max,
        }
    }
}

impl Effort {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
            Self::Max => "max",
        }
    }

    /// The effort in tokens, for models that take only a budget. The ends are the least that Claude
    /// takes, and the most that Gemini 2.5 Flash does.
    pub fn budget(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Minimal => 1024,
            Self::Low => 2048,
            Self::Medium => 8192,
            Self::High => 16384,
            Self::Xhigh | Self::Max => 24576,
        }
    }

    /// The same as [`Self::budget`], with a word for the user.
    pub fn as_budget(self, departures: &mut Vec<String>) -> u64 {
        let (name, budget) = (self.name(), self.budget());
        departures.push(format!(
            "it takes no reasoning_effort, so `{name}` is sent as a budget of {budget} tokens"
        ));
        budget
    }
}
