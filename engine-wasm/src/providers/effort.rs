//! How hard a model should think, in words and in tokens.

keywords! { pub enum Effort { None, Minimal, Low, Medium, High, Xhigh, Max } }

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

    /// For models that take only a budget. The ends are the least that Claude takes, and the most
    /// that Gemini 2.5 Flash does.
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

    /// As [`Self::budget`], with a word for the user.
    pub fn as_budget(self, departures: &mut Vec<String>) -> u64 {
        let (name, budget) = (self.name(), self.budget());
        departures.push(format!(
            "it takes no reasoning_effort, so `{name}` is sent as a budget of {budget} tokens"
        ));
        budget
    }
}
