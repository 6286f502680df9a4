//! Further environments for a step: one as the step began, or one as its agent left it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nexus_base::Cause;
use nexus_environment::Environment;
use nexus_grading::{CheckRunner, Rewards};
use nexus_host::Settings;
use nexus_record::{Keep, RunFolder};

use crate::actions::Performer;
use crate::record::StepRecord;
use crate::snapshot::Snapshot;
use crate::spec::{Action, Startup, Step, TrialSpec, Verifier};
use crate::verify::script;

#[derive(Clone, Copy)]
pub struct Fork<'a> {
    pub settings: &'a Settings,
    pub startup: Option<&'a Startup>,
    pub step: &'a Step<'a>,
}

/// What a step's tests gave, in figures of which more is better.
#[derive(Default, PartialEq)]
pub struct Grade(Vec<f64>);

/// Plans the containers, and starts nothing.
pub fn plan(
    settings: &Settings,
    startup: Option<&Startup>,
    folder: &Arc<RunFolder>,
) -> Environment {
    let sidecars = startup.map(|it| it.sidecars.clone()).unwrap_or_default();
    Environment::new(
        &settings.grants,
        settings.container.clone(),
        sidecars,
        folder,
    )
}

impl<'a> Fork<'a> {
    pub fn of(spec: &'a TrialSpec, step: &'a Step) -> Self {
        let (settings, startup) = (&spec.settings, spec.startup.as_ref());
        Self {
            settings,
            startup,
            step,
        }
    }

    fn plan(&self) -> Result<Environment> {
        Ok(plan(
            self.settings,
            self.startup,
            &RunFolder::create(&Keep::No)?.into(),
        ))
    }

    /// As the step's agent got it, if no step came before.
    pub fn untouched(&self) -> Result<Environment> {
        let mut environment = self.plan()?;
        if let Some(startup) = self.startup {
            startup.perform(&mut environment, self.settings)?;
        }
        Performer::new(&mut environment.main, self.settings).perform(&self.step.set_up)?;
        Ok(environment)
    }

    /// The services start on the snapshot's files, as they do when Docker starts a container again.
    /// Also gives the agent's own paths.
    pub fn restored(
        &self,
        snapshot: &Snapshot,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<(Environment, BTreeSet<PathBuf>)> {
        let mut environment = self.plan()?;
        if let Some(startup) = self.startup {
            startup.create(&mut environment)?;
        }
        snapshot.restore_sidecars(&mut environment)?;
        let work = snapshot.restore_main(&mut environment.main, is_wanted)?;
        if let Some(startup) = self.startup {
            startup.start_programs(&mut environment, self.settings)?;
        }
        let of_startup = self.startup.iter().flat_map(|it| &it.actions);
        let waits = of_startup.filter(|it| matches!(it, Action::AwaitHealth(_)));
        let actors = self
            .step
            .set_up
            .iter()
            .filter(|it| matches!(it, Action::ActAs(_)));
        Performer::new(&mut environment.main, self.settings).perform(waits.chain(actors))?;
        Ok((environment, work))
    }

    /// Runs the step's tests there. Of a case's, it runs the commands that `record` has.
    pub fn grade(&self, environment: &mut Environment, record: &StepRecord) -> Result<Grade> {
        match &self.step.verifier {
            Some(Verifier::Script(verifier)) => {
                script::leave_agents_log(record, &mut environment.main);
                let own = &mut StepRecord::default();
                let rewards = script::verify(verifier, environment, self.settings, own);
                match own.verifier_calls.take().and_then(|it| it.fault) {
                    Some(fault) => Err(Cause::Judge.error(fault)),
                    None => Ok(Grade::of_rewards(&rewards?)),
                }
            }
            Some(Verifier::Assertions(verifier)) => {
                let tests = verifier.open_tests()?;
                let runner = CheckRunner::new(&mut environment.main, tests, self.settings);
                Ok(Grade(
                    runner
                        .repeat(&record.checks.commands)?
                        .into_iter()
                        .map(f64::from)
                        .collect(),
                ))
            }
            None => Ok(Grade::default()),
        }
    }
}

impl Grade {
    pub fn of(step: &StepRecord) -> Self {
        match &step.rewards {
            Some(Ok(rewards)) => Self::of_rewards(rewards),
            _ => Self(
                step.checks
                    .commands
                    .iter()
                    .map(|it| f64::from(it.succeeded()))
                    .collect(),
            ),
        }
    }

    fn of_rewards(rewards: &Rewards) -> Self {
        Self(vec![rewards.score(), f64::from(rewards.is_full())])
    }

    pub fn is_nothing(&self) -> bool {
        self.0.iter().all(|figure| *figure <= 0.0)
    }

    /// Whether it has all that the other has.
    pub fn reaches(&self, other: &Self) -> bool {
        let own = self.0.iter().chain(std::iter::repeat(&0.0));
        own.zip(&other.0).all(|(own, other)| own >= other)
    }
}
