//! One trial of a Harbor task. Running it gives a tape, replaying it loads one, and the grade comes
//! from the tape alone.

mod allotment;
mod live;
mod machine;
mod tape;

use anyhow::{Context, Result};

pub use self::tape::Tape;
use super::grader::Grader;
use super::report::Trial;
use super::selection::Case;
use super::sources::Sources;
use crate::bundle::Bundle;
use crate::folder::Listing;
use crate::grading::AssertionResult;
use crate::harbor::{self, HarborTask};
use crate::task::Task;

impl Grader<'_> {
    pub(super) fn try_task(&self, case: &Case, trial: &mut Trial) -> Result<Vec<AssertionResult>> {
        let task = HarborTask::read(case.open()?)?;
        let tape = if self.options.live {
            self.run_task(case, &task, trial)?
        } else {
            self.replay_task(case, trial)?
        };
        Ok(vec![tape.grade(trial)])
    }

    fn replay_task(&self, case: &Case, trial: &mut Trial) -> Result<Tape> {
        let tapes = self.tapes.context(
            "a task holds no recording; pass --live, or --replay with what --record wrote",
        )?;
        let folder = tapes.find(case, trial.result.epoch)?;
        let tape = Tape::load(&folder)?;
        let (then, now) = (
            Sources::of(tape.files.clone()),
            files_that_count(case, tape.by_oracle)?,
        );
        self.freshness(&[])
            .verify(&then, &now, &self.recording_command(case))?;
        for (name, run) in tape.runs(&folder) {
            let recorded = Bundle::read(run)?;
            let task = Task {
                label: Some(case.id.clone()),
                ..recorded.task()?
            };
            let (_, observed) =
                self.replay_run(case, &recorded, &task, Listing::default(), trial)?;
            trial.add_run(name, &observed, &recorded.recording()?.lines);
        }
        Ok(tape)
    }
}

/// The reference solution bears only on the oracle.
fn files_that_count(case: &Case, by_oracle: bool) -> Result<Listing> {
    let mut files = case.files()?.clone();
    files.retain(|path| by_oracle || !harbor::is_of_solution(path));
    Ok(files)
}
