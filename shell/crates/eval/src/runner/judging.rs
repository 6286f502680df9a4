//! Which judge a run has, and when it is asked.

use crate::eval_config::EvalConfig;

/// The judge of `--config`, or a suite's.
pub struct ChosenJudge {
    pub config: EvalConfig,
    /// `None` if the config names no judge.
    pub name: Option<String>,
}

/// What becomes of a rubric that has no stored verdict. With neither, it is skipped.
#[derive(Clone, Copy)]
pub struct Judging {
    pub is_asked: bool,
    pub is_required: bool,
}

impl Judging {
    /// For a replay that must already have each verdict that this would ask for.
    pub fn unasked(self) -> Self {
        Self {
            is_asked: false,
            is_required: self.is_asked || self.is_required,
        }
    }
}

impl ChosenJudge {
    pub fn of(config: EvalConfig) -> Self {
        let name = config.judge_name();
        Self { config, name }
    }
}
