//! Runs a trial: for each step its set-up, its agent, and then its verifier.

mod state;
mod verifying;
mod working;

use std::mem::take;
use std::path::PathBuf;

use anyhow::Result;
use nexus_base::{Cause, failure};
use nexus_environment::Observed;
use nexus_grading::Checks;
use nexus_grants::Trusted;
use nexus_record::connections::Phase;
use nexus_record::journal::FORMAT;

use self::state::Driver;
use crate::record::{AgentRun, StepRecord, TrialRecord};
use crate::service_record::tail;
use crate::services;
use crate::spec::{AssertionVerifier, Step, TrialSpec, Verifier};
use crate::trial_folder::TrialFolder;
use crate::verify::assertions::{self, Commands};

/// How much of each container's log a record has. The trial's folder has the rest.
const RECORDED_LOG_BYTES: usize = 16 << 10;

/// Gives a record whatever goes wrong, so that what was paid for is counted.
pub fn run(mut spec: TrialSpec) -> TrialRecord {
    let mut steps = take(&mut spec.steps);
    let record = TrialRecord {
        format: FORMAT,
        by_oracle: steps.iter().any(|step| step.agent.is_oracle()),
        planned_steps: steps.len(),
        strategy: spec.strategy,
        omissions: take(&mut spec.omissions),
        ..TrialRecord::default()
    };
    let mut driver = Driver {
        kept: (spec.folder.take())
            .map(|path| TrialFolder::at(path, spec.settings.grants.secrets())),
        spec,
        folder: None,
        step: StepRecord::default(),
        before: None,
        suspicions: Vec::new(),
        record,
    };
    let taken = driver.take_steps(&mut steps);
    driver.record.fault = taken.and_then(|()| driver.examine(&steps)).err();
    let Driver {
        mut record, kept, ..
    } = driver;
    record.steps.iter_mut().for_each(assertions::qualify);
    for (recorded, step) in record.steps.iter_mut().zip(&steps) {
        if let Some(Verifier::Script(verifier)) = &step.verifier {
            recorded.verifier_cost = verifier.models.as_ref().map(|it| it.cost());
        }
    }
    if let Some(kept) = kept {
        kept.finish(&record);
    }
    for log in record
        .services
        .iter_mut()
        .map(|it| &mut it.log)
        .chain([&mut record.log])
    {
        *log = tail(log, RECORDED_LOG_BYTES).to_owned();
    }
    record
}

/// Grades a replayed run as the driver did the live one, by what its checks gave then.
pub fn replay(
    run: AgentRun,
    mut verifier: AssertionVerifier,
    stored: Result<Checks>,
    trusted: &Trusted,
) -> TrialRecord {
    let mut record = TrialRecord::default();
    let step = record.steps.push_mut(StepRecord::default());
    step.run = Some(run);
    record.fault = assertions::verify(&mut verifier, step, Commands::Stored(stored.into())).err();
    step.checks.conduct.accept(trusted);
    assertions::qualify(step);
    record.diff.clone_from(&step.checks.diff);
    record.connections.clone_from(&step.checks.connections);
    record
}

impl Driver<'_> {
    fn take_steps(&mut self, steps: &mut [Step]) -> Result<()> {
        let (mut environment, mut goes_on) = (self.plan()?, Ok(true));
        let is_alone = steps.len() == 1;
        for (number, step) in (1..).zip(steps) {
            if matches!(goes_on, Ok(true)) {
                goes_on = self.set_up(step, &mut environment);
            }
            environment.observe(Phase::SetUp);
            if !matches!(goes_on, Ok(true)) {
                break;
            }
            let _span = tracing::debug_span!("step", number).entered();
            tracing::debug!("the agent begins");
            environment = self.act(step, environment)?;
            (self.step.name, self.step.instruction) = (step.name.clone(), step.instruction.clone());
            goes_on = self.verify(step, &mut environment);
            if let Some(kept) = &mut self.kept {
                let place = PathBuf::from_iter((!is_alone).then(|| format!("step-{number}")));
                kept.keep_step(
                    &place,
                    &mut self.step,
                    step.verifier.as_ref(),
                    &mut environment,
                );
            }
            self.step.results = None;
            self.record.steps.push(take(&mut self.step));
        }
        let Observed { connections, fakes } = take(&mut environment.main.observed);
        (self.record.connections, self.record.fakes) = (connections, fakes);
        if let Some(startup) = &self.spec.startup {
            self.record.log = environment.main.log();
            self.record.services = services::records(&startup.programs, &mut environment);
        }
        self.record.environment = Some(environment);
        goes_on.map(drop).map_err(|error| self.explain(error))
    }

    /// Adds what may be why a set-up failed.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let record = &self.record;
        let clues = Vec::from_iter(
            record
                .remark_on_users(|_, _| true)
                .into_iter()
                .chain(record.remarks_on_network()),
        );
        match failure::cause_of(&error) {
            Some(cause @ Cause::Setup) if !clues.is_empty() => {
                cause.error(format!("{error:#}; {}", clues.join("; ")))
            }
            _ => error,
        }
    }
}
