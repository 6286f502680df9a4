//! Replays a case's recording, if that still stands for it.

use anyhow::{Result, ensure};

use crate::bundle::{self, Bundle, JOURNAL_FOLDER};
use crate::cases::go_journal;
use crate::cases::grader::Grader;
use crate::cases::report::Trial;
use crate::cases::selection::Case;
use crate::deadline::Deadline;
use crate::failure::Cause;
use crate::folder::Folder;
use crate::grading::Checks;
use crate::journal::Line;
use crate::provenance::Recorded;
use crate::replay;
use crate::run::{self};
use crate::task::Task;
use crate::wire::Response;

use super::{Attempt, attempt, is_unread};

impl Grader<'_> {
    pub(super) fn is_fresh(&self, case: &Case, folder: &Folder, tape: &Folder) -> Result<Recorded> {
        let bundle = Bundle::read(tape.clone())?;
        let recorded = Recorded::load(tape, bundle.recording()?)?;
        self.verify_files(case, &recorded, is_unread)?;
        if let Some(header) = bundle.run_header() {
            self.verify_config(
                case,
                &recorded,
                header,
                &self.task_of(case, folder, &bundle)?,
            )?;
        }
        Ok(recorded)
    }

    pub(super) fn replay_case(
        &self,
        case: &Case,
        bundle: &Bundle,
        mut task: Task,
        trial: &mut Trial,
    ) -> Result<Attempt> {
        let recording = bundle.recording()?;
        if let Some(header) = bundle.run_header() {
            let recorded = Recorded::load(&bundle.folder, recording)?;
            self.warn_if_files_are_unknown(case, &recorded);
            trial.unchecked = self.verify_files(case, &recorded, is_unread)?;
            // First, since a divergence says more of a change to the config.
            let (response, observed) = self.replay_run(case, bundle, &task)?;
            self.verify_config(case, &recorded, header, &task)?;
            return Ok(Attempt {
                response,
                observed,
                trace: None,
                provenance: recorded.provenance,
            });
        }
        let recorded_inputs = go_journal::inputs(recording);
        if !recorded_inputs.is_empty() {
            task.inputs = recorded_inputs;
        }
        task.script = Some(go_journal::script(recording));
        ensure!(
            !task.inputs.is_empty(),
            "neither the journal nor {} holds an input",
            bundle::INPUTS_FILE
        );
        let scripted = attempt(run::execute(
            &task,
            self.settings,
            Deadline::after(self.settings.timeout),
        ))?;
        Ok(Attempt {
            trace: None,
            ..scripted
        })
    }

    /// Replays one of our own recordings, which must still stand for the task.
    pub(in crate::cases) fn replay_run(
        &self,
        case: &Case,
        recorded: &Bundle,
        task: &Task,
    ) -> Result<(Response, Vec<Line>)> {
        let recording = recorded.recording()?;
        let (name, deadline) = (
            recorded.folder.path().display().to_string(),
            Deadline::after(self.settings.timeout),
        );
        let replayed = replay::replay(task, recording, &name, deadline, self.settings.ceilings)?;
        if let Some(failure) = replayed
            .response
            .error
            .as_ref()
            .filter(|_| !replayed.matched)
        {
            ensure!(failure.cause != Cause::Host, failure.clone());
            return Err(Cause::Stale.error(format!(
                "the recording is stale, or damaged: {failure}; record it again with {}",
                self.recording_command(case)
            )));
        }
        Ok((
            replayed.response,
            replayed.observed.unwrap_or_else(|| recording.lines.clone()),
        ))
    }

    pub(super) fn stored_checks(&self, case: &Case, recorded: &Bundle) -> Result<Checks> {
        let (checks, journal) = (Checks::load(&recorded.folder)?, recorded.recording()?);
        let is_of_another = checks
            .session_id
            .as_ref()
            .is_some_and(|id| *id != journal.header.session_id);
        self.refuse(
            case,
            &Vec::from_iter(is_of_another.then(|| {
                format!(
                    "{} is of another run than {JOURNAL_FOLDER}/",
                    bundle::CHECKS_FILE
                )
            })),
        )?;
        Ok(checks)
    }
}
