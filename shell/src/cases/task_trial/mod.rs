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
use crate::bundle::Bundle;
use crate::folder::Folder;
use crate::grading::AssertionResult;
use crate::harbor::{self, HarborTask};
use crate::provenance::{ImageId, Provenance};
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
        let open = |folder: &Folder| {
            let tape = Tape::load(folder)?;
            let recorded = tape.recorded(folder)?;
            let unchecked =
                self.verify_files(case, &recorded, |path| bears_on_trial(path, tape.by_oracle))?;
            anyhow::Ok((tape, recorded, unchecked))
        };
        let folder = tapes.find(case, trial.result.epoch, |folder| {
            self.fit(open(folder).map(|(_, recorded, _)| recorded))
        })?;
        let (tape, recorded, unchecked) = open(&folder)?;
        trial.unchecked = unchecked;
        trial.result.provenance = Some(
            Provenance {
                files: Some(case.contents()?),
                ..recorded.provenance
            }
            .condensed(),
        );
        for (name, run) in tape.runs(&folder) {
            let recorded = Bundle::read(run)?;
            let task = Task {
                label: Some(case.id.clone()),
                ..recorded.task()?
            };
            let (_, observed) = self.replay_run(case, &recorded, &task)?;
            trial.add_run(name, &observed, &recorded.recording()?.lines);
        }
        Ok(tape)
    }

    /// The image that a task would get now, if it has one.
    pub(super) fn prepared_image(&self, case: &Case) -> Option<ImageId> {
        let task = HarborTask::read(case.open().ok().filter(|_| case.is_task)?).ok()?;
        let image = allotment::load_image(self, &task.machine, case.files().ok()?).ok()?;
        Some(ImageId {
            path: None,
            digest: Some(image.facts.digest.clone()),
        })
    }
}

/// The reference solution bears only on the oracle.
fn bears_on_trial(path: &str, by_oracle: bool) -> bool {
    by_oracle || !harbor::is_of_solution(path)
}
