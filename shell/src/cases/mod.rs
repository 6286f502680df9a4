//! Grading: `nexus eval run`, `baseline` and `promote`.

mod assertions;
mod baseline;
mod checks;
mod eval_config;
mod go_journal;
mod grade;
mod judge;

mod promote;
mod report;
mod suite;

pub use baseline::{BaselineOptions, baseline};
pub use promote::{PromoteOptions, promote};
pub use suite::{RunOptions, run};

/// A case's id is one folder name, so it cannot reach outside the cases folder.
fn case_id(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('/');
    let plain = !name.is_empty() && !name.starts_with(['.', '_']) && !name.contains('/');
    plain.then(|| name.to_owned()).ok_or(
        "give one folder name that starts with neither `.` nor `_`; the folder above it is --cases-dir",
    )
}
