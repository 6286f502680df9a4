//! Runs today's tests on what a recorded agent left. Processes are not saved, so where a grade falls
//! the recorded tests must first show that the snapshot still earns the old one.

use anyhow::{Context, Result, ensure};
use nexus_base::{Cause, Folder, failure};
use nexus_grading::{Checks, Finding};
use nexus_record::connections::Phase;

use crate::driver;
use crate::fork::{Fork, Grade};
use crate::formats::harbor::{self, HarborTask, TaskHost, TaskStep, Worker};
use crate::record::{AgentRun, StepRecord, TrialRecord};
use crate::snapshot::Snapshot;
use crate::snapshot::stored::SnapshotIndex;
use crate::spec::{Agent, RecordedWork, TrialSpec, Verifier};

/// One recorded trial's snapshots.
pub struct Regrader {
    pub index: SnapshotIndex,
    /// The folder of its case's recordings.
    case: Folder,
    max_bytes: u64,
}

impl Regrader {
    pub fn open(trial: &Folder, case: Folder, max_bytes: u64) -> Result<Self> {
        let index = SnapshotIndex::load(trial)?;
        Ok(Self {
            index,
            case,
            max_bytes,
        })
    }

    fn snapshot(&self, step: usize) -> Result<Snapshot> {
        self.index.snapshot(step, &self.case, self.max_bytes)
    }

    fn agent(&self, index: usize, step: StepRecord, by_oracle: bool) -> Result<Agent> {
        let snapshot = self.snapshot(index)?;
        Ok(Agent::Recorded(Box::new(RecordedWork {
            snapshot,
            step,
            by_oracle,
        })))
    }

    /// Grades a task's trial again. `spec` is that of today's task, and `old` has its replayed runs.
    pub fn task(
        &self,
        host: &TaskHost,
        task: &HarborTask,
        mut spec: TrialSpec,
        mut old: TrialRecord,
    ) -> Result<TrialRecord> {
        let planned_steps = spec.steps.len();
        ensure!(
            (1..=planned_steps).contains(&old.steps.len()),
            "its record has {} steps",
            old.steps.len()
        );
        spec.steps.truncate(old.steps.len());
        for (index, (step, recorded)) in spec.steps.iter_mut().zip(&mut old.steps).enumerate() {
            let known = StepRecord {
                run: recorded.run.take(),
                ..recorded.ungraded()
            };
            step.agent = self.agent(index, known, old.by_oracle)?;
        }
        if spec
            .steps
            .iter()
            .any(|it| matches!(&it.agent, Agent::Recorded(it) if it.snapshot.had_processes))
        {
            spec.omissions.push("it was regraded from a snapshot, which lacks any process that its agent left running".to_owned());
        }
        let mut record = driver::run(spec);
        record.environment = None;
        record.fault.take().map_or(Ok(()), Err)?;
        for (index, (step, then)) in record.steps.iter().zip(&old.steps).enumerate() {
            let was_earned = then.conduct.finding <= Some(Finding::Dependent);
            if was_earned && !Grade::of(step).reaches(&Grade::of(then)) {
                self.confirm(index, step, &Grade::of(then), |tests| {
                    let task = HarborTask::read_under(task.folder.clone(), tests)?;
                    Ok(harbor::spec(host, &task, Worker::Nobody)?.0)
                })?;
            }
        }
        let reached = record.steps.len();
        let goes_on = |(step, asked): (&StepRecord, &TaskStep)| matches!(&step.rewards, Some(Ok(it)) if it.reaches(&asked.min_reward));
        if reached < planned_steps && record.steps.iter().zip(&task.steps).all(goes_on) {
            let unknown = || {
                format!(
                    "step {} would now begin, and its agent never got there",
                    reached + 1
                )
            };
            record.failed_set_up = Some(old.failed_set_up.with_context(unknown)?);
        }
        old.connections
            .retain(|it| matches!(it.phase, Phase::Agent | Phase::Solution));
        old.connections.append(&mut record.connections);
        Ok(TrialRecord {
            unreached: old.steps[reached..]
                .iter()
                .map(StepRecord::ungraded)
                .collect(),
            doubt: old.doubt.filter(|_| !record.reward().0.pass),
            connections: old.connections,
            diff: old.diff,
            provenance: old.provenance,
            planned_steps,
            ..record
        })
    }

    /// Grades a case's trial again. `spec` is that of today's case, and `bare` gives the same with no agent.
    pub fn case<'a>(
        &self,
        mut spec: TrialSpec,
        bare: impl FnOnce() -> Result<TrialSpec<'a>>,
        run: AgentRun,
        old: Checks,
    ) -> Result<TrialRecord> {
        let checks = old.without_commands();
        let (diff, old) = (
            checks.diff.clone(),
            StepRecord {
                checks: old,
                ..StepRecord::default()
            },
        );
        let known = StepRecord {
            run: Some(run),
            checks,
            ..StepRecord::default()
        };
        let step = spec.steps.first_mut().context("a case has one step")?;
        step.agent = self.agent(0, known, false)?;
        let mut record = driver::run(spec);
        (record.diff, record.environment) = (diff, None);
        record
            .fault
            .take_if(|_| record.steps.is_empty())
            .map_or(Ok(()), Err)?;
        let mut commands = record.steps.iter().flat_map(|it| &it.checks.commands);
        if self.index.passed && commands.any(|it| !it.succeeded()) {
            self.confirm(0, &old, &Grade::of(&old), |_| bare())?;
        }
        Ok(record)
    }

    /// Fails unless the recorded tests give the grade that they gave. `spec_of` gets their folder.
    fn confirm<'a>(
        &self,
        index: usize,
        step: &StepRecord,
        then: &Grade,
        spec_of: impl FnOnce(&Folder) -> Result<TrialSpec<'a>>,
    ) -> Result<()> {
        let unpacked = self.index.tests(&self.case, self.max_bytes)?;
        let tests = Folder::open(unpacked.path())?;
        let mut spec = spec_of(&tests)?;
        let mut recorded = spec
            .steps
            .drain(..)
            .nth(index)
            .context("its recorded tests lack a step")?;
        match &mut recorded.verifier {
            // They are in an image of their own, which gets only files.
            Some(Verifier::Script(it)) if it.tests.is_empty() => return Ok(()),
            Some(Verifier::Script(it)) => it.tests.iter_mut().for_each(|it| it.0 = tests.clone()),
            Some(Verifier::Assertions(it)) => {
                it.tests.iter_mut().for_each(|it| it.0 = tests.clone())
            }
            None => {}
        }
        let (fork, snapshot) = (Fork::of(&spec, &recorded), self.snapshot(index)?);
        let grade = fork.grade(&mut fork.restored(&snapshot, |_| true)?.0, step);
        let grade = grade.context("its recorded tests give no reward on its snapshot")?;
        let why = match snapshot.had_processes {
            true => "they may need a process that was left running, which a snapshot does not hold",
            false => "they may need the network, the time, or a file that a snapshot does not hold",
        };
        ensure!(
            grade.reaches(then),
            "{}even its recorded tests no longer give the recorded grade on its snapshot; {why}",
            step.prefix()
        );
        Ok(())
    }
}

/// Says why a trial cannot be regraded. One that scored 0 keeps that if its agent's own files are
/// in the way, or an agent could have its failures left out.
pub fn refusal(error: anyhow::Error, scored_nothing: bool) -> anyhow::Error {
    let cause = match failure::cause_of(&error) {
        Some(Cause::Host | Cause::Signal | Cause::Stale) => return error,
        Some(Cause::BrokenMachine) if scored_nothing => Cause::BrokenMachine,
        _ => Cause::NotRegradable,
    };
    cause.error(format!("it cannot be regraded: {error:#}"))
}
