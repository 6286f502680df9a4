//! Stores a case's trial: under `--record`, and in the case under `--update`.

use std::path::Path;

use anyhow::Result;
use nexus_base::{Warnings, stderr};
use nexus_grading::AssertionResult;
use nexus_trial::snapshot::stored::{NewSnapshots, Tests};
use nexus_trial::{Places, Provenance, TrialRecord, stored};

use super::context::RunContext;
use super::home::Home;
use super::options::RunOptions;
use super::store::NewTrial;
use crate::behaviour::Behaviour;
use crate::case::Case;
use crate::report::{self, Status, TrialReport};

#[derive(Clone, Copy)]
pub struct Finished<'a> {
    pub context: &'a RunContext<'a>,
    pub case: &'a Case,
    pub home: &'a Home,
    pub record: &'a TrialRecord,
    pub provenance: &'a Provenance,
}

impl Finished<'_> {
    /// `replay` grades the recording that the case has so far.
    pub fn store(
        self,
        places: &Places,
        report: &mut TrialReport,
        replay: impl Fn(&RunContext) -> Result<Vec<AssertionResult>>,
    ) {
        let Self {
            context,
            case,
            home,
            record,
            provenance,
        } = self;
        let (&RunOptions { live, update, .. }, [step]) = (context.options, &record.steps[..])
        else {
            return;
        };
        let (snapshots, epoch) = (self.snapshots(places), report.result.epoch);
        snapshots.iter().for_each(|it| report.note_lack(it));
        let (_, cause) = report::conclusion(&step.outcomes);
        let is_left_out = cause.is_some_and(|cause| cause.is_left_out() && !cause.is_flaw());
        // A comparison needs a variant's failures too. A case's `journal/` is its reference, and keeps none.
        let is_agents_fault = cause.is_some_and(|cause| !cause.is_left_out());
        let may_stand = step.ended_well || is_agents_fault && !home.is_journal();
        let updates = update && may_stand && (!is_left_out || home.own().is_none() || !live);
        if update && live && !updates && home.own().is_some() {
            let why = match step.ended_well {
                true => "this trial has no grade",
                false => "this run failed",
            };
            Warnings::new(Some(&case.id)).write(&format!("{why}, so the case keeps its recording"));
        }
        let write =
            &|folder: &Path| stored::write_run(record, provenance, &epoch.to_string(), folder);
        let trial = NewTrial {
            case,
            epoch,
            provenance,
            is_left_out,
            snapshots: snapshots.as_ref(),
            write,
        };
        let is_recorded = !live || context.record(&trial);
        let is_worth_keeping = step.ended_well && (update || context.store.is_some());
        if is_worth_keeping && !is_recorded && !updates && context.spare_store.store(&trial).is_ok()
        {
            stderr::warn(format_args!(
                "{}: its run is in {}, for --replay",
                case.id,
                context.spare_store.path.display()
            ));
        }
        let update = || match record.live_runs().next() {
            Some(_) if self.is_as_recorded(replay) == Some(true) => Ok(()),
            Some((_, run)) => home.write_run(run, provenance, &step.checks),
            None => home.write_checks(&step.checks),
        };
        if updates && let Err(error) = update() {
            context.rescue(&trial, &error);
        }
    }

    /// Whether the old recording shows the same behaviour and gives the same grades, so that the new
    /// one would change only times and ids.
    fn is_as_recorded(
        self,
        replay: impl Fn(&RunContext) -> Result<Vec<AssertionResult>>,
    ) -> Option<bool> {
        let (old, step) = (self.home.own()?, self.record.steps.first()?);
        let then = Provenance {
            judge: self.provenance.judge.clone(),
            ..old.recorded().ok()?.provenance
        };
        let is_alike = old.is_current()
            && then.differences(self.provenance).is_empty()
            && then.named.keys().eq(self.provenance.named.keys())
            && Behaviour::of(&old.journal.lines, &old.checks().ok()?)
                == Behaviour::of(&step.run.as_ref()?.observed, &step.checks);
        if !is_alike {
            return Some(false);
        }
        let options = RunOptions {
            update: false,
            replay: None,
            ..self.context.options.replaying()
        };
        let replaying = RunContext {
            options: &options,
            store: None,
            judging: self.context.judging.unasked(),
            ..*self.context
        };
        let grade = |it: &AssertionResult| (it.pass, it.skipped, it.warning, it.cause);
        Some(
            replay(&replaying)
                .ok()?
                .iter()
                .map(grade)
                .eq(step.outcomes.iter().map(grade)),
        )
    }

    /// What a regrade will need, unless the trial ran no command and changed no file.
    fn snapshots(self, places: &Places) -> Option<NewSnapshots> {
        let record = self.record;
        let (step, snapshot) = record.steps.first().zip(record.snapshots().next())?;
        if step.checks.commands.is_empty() && snapshot.as_ref().is_ok_and(|it| it.layers.is_empty())
        {
            return None;
        }
        let (status, cause) = report::conclusion(&step.outcomes);
        let tests = &Tests {
            case: &places.folder,
            parts: places.tests.as_slice(),
            passed: status == Status::Passed,
            cause,
        };
        let terms = self.context.terms(record);
        Some(NewSnapshots::new(record.snapshots(), None, tests, &terms))
    }
}
