//! Runs today's tests on what a recorded agent left. Processes are not saved, so where a grade falls
//! the recorded tests must first show that the snapshot still earns the old one.

use std::mem::take;

use anyhow::{Context, Result, ensure};
use nexus_base::Folder;
use nexus_record::connections::Phase;

use crate::driver;
use crate::fork::{Fork, Grade};
use crate::formats::harbor::{self, HarborTask, TaskHost, Worker};
use crate::grading::Checks;
use crate::record::{AgentRun, StepRecord, TrialRecord};
use crate::snapshot::Snapshot;
use crate::snapshot::stored::{SnapshotIndex, not_regradable};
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
        let index = SnapshotIndex::load(trial).map_err(not_regradable)?;
        Ok(Self {
            index,
            case,
            max_bytes,
        })
    }

    pub fn snapshot(&self, step: usize) -> Result<Snapshot> {
        self.index
            .snapshot(step, &self.case, self.max_bytes)
            .map_err(not_regradable)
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
        (host, task): (&TaskHost, &HarborTask),
        mut spec: TrialSpec,
        mut old: TrialRecord,
    ) -> Result<TrialRecord> {
        let (planned_steps, grades) = (
            spec.steps.len(),
            Vec::from_iter(old.steps.iter().map(Grade::of)),
        );
        spec.steps.truncate(old.steps.len());
        for (index, (step, recorded)) in spec.steps.iter_mut().zip(take(&mut old.steps)).enumerate()
        {
            let StepRecord {
                has_recording,
                run,
                solution,
                ..
            } = recorded;
            let known = StepRecord {
                has_recording,
                run,
                solution,
                ..StepRecord::default()
            };
            step.agent = self.agent(index, known, old.by_oracle)?;
        }
        let mut record = driver::run(spec);
        record.environment = None;
        old.connections
            .retain(|it| matches!(it.phase, Phase::Agent | Phase::Solution));
        record.connections.splice(0..0, old.connections);
        (record.diff, record.planned_steps, record.provenance) =
            (old.diff, planned_steps, old.provenance);
        if record.fault.is_some() {
            return Ok(record);
        }
        for (index, (step, then)) in record.steps.iter().zip(&grades).enumerate() {
            if !Grade::of(step).reaches(then) {
                let recorded = |tests: &Folder| {
                    let task = HarborTask::read_under(task.folder.clone(), tests)?;
                    Ok(harbor::spec(host, &task, Worker::Nobody)?.0)
                };
                self.confirm((index, step, then), recorded)
                    .map_err(not_regradable)?;
            }
        }
        let goes_on = record
            .steps
            .last()
            .zip(task.steps.get(record.steps.len() - 1));
        let goes_on = goes_on.is_some_and(
            |(step, asked)| matches!(&step.rewards, Some(Ok(it)) if it.reaches(&asked.min_reward)),
        );
        if goes_on && record.steps.len() < planned_steps {
            let unknown = || {
                not_regradable(anyhow::anyhow!(
                    "step {} would now begin, and its agent never got there",
                    record.steps.len() + 1
                ))
            };
            record.failed_set_up = Some(old.failed_set_up.ok_or_else(unknown)?);
        }
        if !record.reward().0.pass {
            record.doubt = old.doubt;
        }
        Ok(record)
    }

    /// Grades a case's trial again. `spec` is that of today's case, and `bare` the same with no agent.
    pub fn case(
        &self,
        (mut spec, bare): (TrialSpec, TrialSpec),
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
        let mut commands = record.steps.iter().flat_map(|it| &it.checks.commands);
        if self.index.passed && commands.any(|it| !it.succeeded()) {
            self.confirm((0, &old, &Grade::of(&old)), |_| Ok(bare))
                .map_err(not_regradable)?;
        }
        Ok(record)
    }

    /// Fails unless the recorded tests give the grade that they gave. `spec_of` gets their folder.
    fn confirm<'a>(
        &self,
        (index, step, then): (usize, &StepRecord, &Grade),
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
        let grade = fork.grade(fork.restored(&snapshot, |_| true)?.0, step);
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
