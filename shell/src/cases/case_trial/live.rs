//! Runs a case for real.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::bundle::{self, WORKSPACE_FOLDER};
use crate::cases::grader::Grader;
use crate::cases::selection::Case;
use crate::deadline::Deadline;
use crate::folder::Folder;
use crate::provenance::{Provenance, Reader};
use crate::run::{self, Placement};
use crate::sandbox::Workspace;
use crate::task::Task;

use super::{Attempt, attempt, is_unread};

impl Grader<'_> {
    pub(super) fn run_case(&self, case: &Case, folder: &Folder, task: &Task) -> Result<Attempt> {
        ensure!(
            !task.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let own = folder
            .dir(WORKSPACE_FOLDER)?
            .map(|_| Workspace::at(&folder.path().join(WORKSPACE_FOLDER)));
        let provenance = Provenance {
            config: Reader::config(&task.config)?,
            files: Some(case.contents()?.filtered(is_unread)),
            workspace: self.command.workspace.clone().filter(|_| own.is_none()),
            ..self.command.clone()
        };
        let mut settings = self.settings.clone();
        if own.is_some() {
            settings.workspace = own;
            settings.hide_history_of(&case.secrets());
        }
        if !case.path.is_symlink() {
            Arc::make_mut(&mut settings.policy)
                .hidden
                .show([case.real_path.clone()]);
        }
        let deadline = Deadline::after(settings.timeout);
        let mut attempt = attempt(run::execute_in(
            Placement::Graded,
            task,
            &settings,
            deadline,
        ))?;
        attempt.provenance = provenance;
        if let Some(trace) = &attempt.trace {
            attempt.provenance.named = self.reader.named_in(&attempt.observed, trace);
            attempt.provenance.store_if_kept(trace);
        }
        Ok(attempt)
    }
}
