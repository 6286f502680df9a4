//! Stores a case's trial under `--record`, and in the case itself under `--update`.

use std::path::Path;

use anyhow::Context;

use crate::bundle::{self, Bundle, JOURNAL_FOLDER};
use crate::cases::RunOptions;
use crate::cases::grader::Grader;
use crate::cases::selection::Case;
use crate::cases::tapes::NewTrial;
use crate::failure::Cause;
use crate::grading::Checks;
use crate::stderr;
use crate::task::Task;

use super::Attempt;

pub(super) struct Graded<'a> {
    pub case: &'a Case,
    pub epoch: u32,
    pub task: &'a Task,
    pub attempt: &'a Attempt,
    pub checks: &'a Checks,
    /// Its run ended as the case expects, so it can still be judged.
    pub ended_well: bool,
    pub cause: Option<Cause>,
}

impl Grader<'_> {
    /// `own` is what the case holds so far.
    pub(super) fn store_case(&self, graded: &Graded, own: &Bundle) {
        let Graded {
            case,
            epoch,
            task,
            attempt,
            checks,
            ended_well,
            cause,
        } = *graded;
        let RunOptions { live, update, .. } = *self.options;
        let is_left_out = cause.is_some_and(|cause| cause.is_left_out() && !cause.is_flaw());
        let updates = update && ended_well && (!is_left_out || own.journal.is_none() || !live);
        if update && ended_well && !updates {
            stderr::warn(format_args!(
                "{}: this trial has no grade, so the case keeps its recording",
                case.id
            ));
        }
        let is_worth_keeping = ended_well && (update || self.tapes.is_some());
        let Attempt {
            trace, provenance, ..
        } = attempt;
        let write = |folder: &Path| {
            let trace = trace.as_ref().context("there is no run to store")?;
            trace.write_bundle(task, &epoch.to_string(), folder)?;
            provenance.store(&folder.join(JOURNAL_FOLDER), &trace.secrets)?;
            checks.store(folder)
        };
        let trial = NewTrial {
            case,
            epoch,
            provenance,
            is_left_out,
            write: &write,
        };
        let is_recorded = trace.is_none() || self.record(&trial);
        if is_worth_keeping && !is_recorded && !updates && self.spare_tapes.store(&trial).is_ok() {
            stderr::warn(format_args!(
                "{}: its run is in {}, for --replay",
                case.id,
                self.spare_tapes.path.display()
            ));
        }
        let update = || {
            if let Some(trace) = trace {
                bundle::replace_folder(&case.path.join(JOURNAL_FOLDER), |folder| {
                    bundle::write_journal(folder, &trace.header(task), &trace.session.events)?;
                    provenance.store(folder, &trace.secrets)
                })?;
            }
            checks.store(&case.path)
        };
        if updates && let Err(error) = update() {
            self.rescue(&trial, &error);
        }
    }
}
