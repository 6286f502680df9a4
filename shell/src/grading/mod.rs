//! Applies assertions to a finished run, for a case or for a request's `checks`.

mod assertions;
mod checks;
mod command_result;
mod verdict;

pub use assertions::{AssertionResult, Assertions, Evidence, LatencyFigures, TokenFigures};
pub use checks::{Checker, Checks, Examination, Judge, Ruling};
pub use command_result::{CommandResult, KEPT_OUTPUT_BYTES};
pub use verdict::Verdict;
