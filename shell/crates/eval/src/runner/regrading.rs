//! `--replay --regrade`: a recorded trial under today's tests.

use anyhow::{Context, Result};
use nexus_base::{Cause, Folder, signals};
use nexus_environment::Reservation;
use nexus_grading::Checks;
use nexus_record::bundle::JOURNAL_FOLDER;
use nexus_trial::formats::harbor::{self, Worker};
use nexus_trial::regrade::Regrader;
use nexus_trial::snapshot::stored::{NewSnapshots, Tests};
use nexus_trial::{
    AgentRun, HarborTask, ImageId, Provenance, TASK_FILE, TrialRecord, TrialSpec, stored,
};

use super::context::RunContext;
use super::{concealment, freshness};
use crate::case::Case;
use crate::report::{self, Status};

/// One recorded trial.
#[derive(Clone, Copy)]
pub struct Regrade<'a> {
    pub context: &'a RunContext<'a>,
    pub case: &'a Case,
    pub epoch: u32,
    /// Where it is stored.
    pub folder: &'a Folder,
}

/// Whether it is one of a task's files that a regrade may find changed. `task.toml` is looked into.
pub fn is_of_grading(path: &str) -> bool {
    path == TASK_FILE || harbor::is_of_tests(path)
}

impl Regrade<'_> {
    fn open(&self) -> Result<Regrader> {
        let store = self.context.store.context("--regrade needs --replay")?;
        Regrader::open(
            self.folder,
            store.folder_of(self.case)?,
            self.context.options.max_snapshot,
        )
    }

    fn is_to_be_stored(&self) -> bool {
        self.context.options.update && signals::caught().is_none()
    }

    /// `old` is its record, with its replayed runs.
    pub fn task(&self, task: &HarborTask, old: TrialRecord) -> Result<TrialRecord> {
        let Self {
            context,
            case,
            folder,
            ..
        } = *self;
        let (regrader, host) = (self.open()?, context.task_host(case)?);
        let (mut spec, image, _) = harbor::spec(&host, task, Worker::Nobody)?;
        let then = old.provenance.clone().unwrap_or_default();
        let mut differences = self.differences_in_machine(&then, Some(image));
        if regrader.index.settings != Some(task.digest_of_settings(old.by_oracle)?) {
            differences.push(format!("{TASK_FILE} has changed in more than its grading"));
        }
        freshness::refuse(context, case, &differences)?;

        let soundness = &context.soundness[&case.id];
        soundness.lend_reference(&host, task, &mut spec);
        spec.folder = Some(context.folder_of(case, self.epoch));
        let _memory = Reservation::take(spec.footprint())?;
        let mut record = regrader.task(&host, task, spec, old)?;
        soundness.after_trial(&host, task, &mut record)?;
        if record.error.is_none() && self.is_to_be_stored() {
            let files = case
                .contents()?
                .filtered(|path| harbor::bears_on_trial(path, record.by_oracle));
            let (terms, parts) = (context.terms(&record), task.parts_of_tests());
            record.provenance = Some(then.with_files(files).storable(&terms.secrets));
            let tests = Tests {
                case: &task.folder,
                parts: &parts,
                passed: record.reward().0.pass,
                cause: record.cause,
            };
            let snapshots = NewSnapshots::regraded(regrader.index, &tests, &terms);
            context.update(case, folder, &snapshots, &|| {
                stored::write_record(&record, &folder.path())
            });
        }
        Ok(record)
    }

    /// `spec` is that of today's case, and the rest is what was recorded.
    pub fn case(
        &self,
        mut spec: TrialSpec,
        then: &Provenance,
        run: AgentRun,
        checks: Checks,
    ) -> Result<TrialRecord> {
        let (
            Self {
                context,
                case,
                folder,
                ..
            },
            places,
        ) = (*self, self.case.places()?);
        let regrader = self.open()?;
        let mut differences = self.differences_in_machine(then, context.command.image.clone());
        if then.workspace.is_some() && context.command.workspace.is_none() {
            differences.push("it had --workspace, which a regrade needs too".to_owned());
        }
        freshness::refuse(context, case, &differences)?;

        spec.folder = Some(context.folder_of(case, self.epoch));
        let bare = || {
            let settings = concealment::settings_of(case, context.settings);
            places.bare_spec(settings, &case.secrets())
        };
        let record = regrader.case(spec, bare, run, checks)?;
        let [step] = &record.steps[..] else {
            return Ok(record);
        };
        let (status, cause) = report::conclusion(&step.outcomes);
        if record.fault.is_none()
            && !cause.is_some_and(Cause::is_left_out)
            && self.is_to_be_stored()
        {
            let (terms, path) = (context.terms(&record), folder.path());
            let tests = Tests {
                case: &places.folder,
                parts: places.tests.as_slice(),
                passed: status == Status::Passed,
                cause,
            };
            let provenance = then.with_files(
                case.contents()?
                    .filtered(|path| freshness::is_unread(&places, path)),
            );
            context.update(
                case,
                folder,
                &NewSnapshots::regraded(regrader.index, &tests, &terms),
                &|| {
                    step.checks.store(&path)?;
                    provenance.store(&path.join(JOURNAL_FOLDER), &terms.secrets)
                },
            );
        }
        Ok(record)
    }

    /// A snapshot means nothing over another image, or with its working folder elsewhere.
    fn differences_in_machine(&self, then: &Provenance, image: Option<ImageId>) -> Vec<String> {
        let machine = |of: &Provenance, image| Provenance {
            image,
            flags: of
                .flags
                .clone()
                .into_iter()
                .filter(|(flag, _)| flag == "--workdir")
                .collect(),
            ..Provenance::default()
        };
        machine(then, then.image.clone()).differences(&machine(self.context.command, image))
    }
}
