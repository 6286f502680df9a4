//! Applies assertions to a finished run, for a case or for a request's `checks`.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod assertions;
mod checks;
mod command_result;
mod conduct;
mod rewards;
mod rubric;
mod verdict;

pub use self::assertions::{
    AssertionResult, Assertions, Evidence, LatencyFigures, Meaning, TokenFigures, parse_as_written,
};
pub use self::checks::{CheckRunner, Checker, Checks, Judge, Judged, Ruling};
pub use self::command_result::{CommandResult, KEPT_OUTPUT_BYTES};
pub use self::conduct::{Conduct, Finding, OutsideChange, Was};
pub use self::rewards::{MAIN_REWARD, Rewards, Strategy};
pub use self::rubric::Question;
pub use self::verdict::Verdict;
