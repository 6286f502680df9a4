//! Runs a trial: for each step its set-up, its agent, and then its verifier.

use std::io;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nexus_base::{Deadline, Failure, text};
use nexus_contract::events::Kind;
use nexus_environment::{Audience, Environment, changes};
use nexus_host::run;
use nexus_record::journal::FORMAT;
use nexus_record::{Keep, RunFolder, RunInput};

use crate::actions::{Performer, calling};
use crate::blame;
use crate::grading::Checks;
use crate::record::{AgentRun, StepRecord, TrialRecord};
use crate::spec::{Agent, AssertionVerifier, SOLUTION_SCRIPT, Step, TrialSpec, Verifier};
use crate::verify::assertions::{self, Commands};
use crate::verify::script;

const SOLUTION_PLACE: &str = "/solution";

struct Driver<'a> {
    /// The trial. Its limits are what is left of the operator's, which are for all steps together.
    spec: TrialSpec<'a>,
    /// The environment's own folder, if the agent's run is to share it.
    folder: Option<Arc<RunFolder>>,
    /// The step in hand.
    step: StepRecord,
    record: TrialRecord,
}

/// Gives a record whatever goes wrong, so that what was paid for is counted.
pub fn run(mut spec: TrialSpec) -> TrialRecord {
    let is_solution = |step: &Step| matches!(step.agent, Agent::Solution(_));
    let record = TrialRecord {
        format: FORMAT,
        by_oracle: spec.steps.iter().any(is_solution),
        planned_steps: spec.steps.len(),
        strategy: spec.strategy,
        omissions: take(&mut spec.omissions),
        ..TrialRecord::default()
    };
    let mut driver = Driver {
        spec,
        folder: None,
        step: StepRecord::default(),
        record,
    };
    driver.record.fault = driver.take_steps().err();
    driver.record
}

/// Grades a replayed run as the driver did the live one, by what its checks gave then.
pub fn regrade(run: AgentRun, verifier: AssertionVerifier, stored: Result<Checks>) -> TrialRecord {
    let mut record = TrialRecord::default();
    let step = record.steps.push_mut(StepRecord::default());
    step.run = Some(run);
    record.fault = assertions::verify(verifier, step, Commands::Stored(stored)).err();
    record.diff.clone_from(&step.checks.diff);
    record
}

impl Driver<'_> {
    fn take_steps(&mut self) -> Result<()> {
        let (mut environment, mut goes_on) = (self.start()?, Ok(true));
        for step in take(&mut self.spec.steps) {
            if !matches!(goes_on, Ok(true)) || !self.set_up(&step, &mut environment)? {
                break;
            }
            let _span =
                tracing::debug_span!("step", number = self.record.steps.len() + 1).entered();
            tracing::debug!("the agent begins");
            environment = self.act(&step, environment)?;
            (self.step.name, self.step.instruction) = (step.name, step.instruction);
            goes_on = match step.verifier {
                Some(verifier) => self.verify(verifier, step.timeout, &mut environment),
                None => Ok(true),
            };
            self.record.steps.push(take(&mut self.step));
        }
        self.record.environment = Some(environment);
        goes_on.map(drop)
    }

    fn start(&mut self) -> Result<Environment> {
        let (others, settings) = (take(&mut self.spec.others), &self.spec.settings);
        // One that starts at once is in namespaces, and so keeps nothing in a folder.
        let folder = Arc::new(match self.spec.startup {
            Some(_) => RunFolder::create(&Keep::No)?,
            None => RunFolder::create(&settings.keep)?,
        });
        let main = settings.container.clone();
        let mut environment = Environment::new(&settings.grants, main, others, &folder);
        let mut performer = Performer::new(&mut environment.main, settings);
        match &self.spec.startup {
            Some(actions) => performer.start(actions).map_err(blame::on_set_up)?,
            None => self.folder = Some(folder),
        }
        Ok(environment)
    }

    /// Says whether the step can begin.
    fn set_up(&mut self, step: &Step, environment: &mut Environment) -> Result<bool> {
        let mut performer = Performer::new(&mut environment.main, &self.spec.settings);
        let (Err(error), name) = (performer.perform(&step.set_up), &step.name) else {
            return Ok(true);
        };
        if self.record.steps.is_empty() {
            return Err(blame::on_set_up(error).context(format!("step {name}")));
        }
        self.record.failed_set_up = Some(format!("step {name}: {}", blame::on_agent(error)?));
        Ok(false)
    }

    fn act(&mut self, step: &Step, mut environment: Environment) -> Result<Environment> {
        let files = match &step.agent {
            Agent::Engine(input) => return self.run_engine(input, step, environment),
            Agent::Solution(files) => files,
        };
        let mut performer = Performer::new(&mut environment.main, &self.spec.settings);
        performer.upload(files, SOLUTION_PLACE.as_ref())?;
        let script = calling(&format!("{SOLUTION_PLACE}/{SOLUTION_SCRIPT}"));
        self.step.solution = Some(performer.run(&script, step.timeout)?);
        Ok(environment)
    }

    fn run_engine(
        &mut self,
        input: &Arc<RunInput>,
        step: &Step,
        environment: Environment,
    ) -> Result<Environment> {
        let (settings, running) = (&mut self.spec.settings, self.spec.deadline);
        let create = || RunFolder::create(&settings.keep).map(Arc::new);
        let folder = self.folder.take().map_or_else(create, Ok)?;
        let deadline = running.unwrap_or_else(|| Deadline::after(settings.allowed(step.timeout)));
        let new = (Arc::clone(input), &*settings, Arc::clone(&folder), deadline);
        let (mut response, live, mut environment) = run::execute(new, environment);
        // A harness may look at the files as soon as it has the response, but a late one must not wait.
        match running.map(|deadline| deadline.check()) {
            _ if !folder.is_kept() => {}
            Some(Err(_)) => environment.unsaved = Some(folder),
            _ => environment.save_workspace(&folder),
        }
        let lines = step.verifier.as_ref().map(|_| live.lines());
        let observed = lines.unwrap_or(Ok(Vec::new())).unwrap_or_else(|error| {
            let fault = Failure::host_fault("cannot read the journal", &io::Error::other(error));
            response.error.get_or_insert(fault);
            Vec::new()
        });

        let (limits, tokens) = (&mut settings.limits, response.tokens);
        let calls = observed.iter().filter(|line| line.is(Kind::LlmRequest));
        let spent = tokens.input.saturating_add(tokens.output);
        limits.max_steps = limits.max_steps.saturating_sub(calls.count() as u64);
        limits.max_tokens = limits.max_tokens.map(|max| max.saturating_sub(spent));
        self.step.has_recording = true;
        self.step.checks.session_id = response.session_id.clone();
        self.step.run = Some(AgentRun {
            response,
            observed,
            live: Some(live),
            recording: None,
        });
        Ok(environment)
    }

    /// Says whether the next step is due. `timeout` was the agent's.
    fn verify(
        &mut self,
        verifier: Verifier,
        timeout: Duration,
        environment: &mut Environment,
    ) -> Result<bool> {
        let (settings, step, record) = (&self.spec.settings, &mut self.step, &mut self.record);
        tracing::debug!("the verifier begins");
        let live = step.run.as_ref().and_then(|run| run.live.as_ref());
        let secrets = live.map_or_else(|| settings.grants.secrets(), |it| it.secrets.clone());
        // First, since a check may change the workspace.
        record.changes = changes::find(&environment.main, &secrets, self.spec.diff_for);
        record.diff.clone_from(&record.changes.diff);
        if self.spec.diff_for == Audience::Git {
            text::shorten(&mut record.diff, changes::MAX_SHOWN_BYTES);
        }
        match verifier {
            Verifier::Assertions(verifier) => {
                step.checks.diff.clone_from(&record.diff);
                let commands = Commands::Live(&mut environment.main, settings);
                assertions::verify(verifier, step, commands).map(|()| true)
            }
            Verifier::Script(verifier) => {
                blame::note_ending(record, step, settings.allowed(timeout))?;
                let rewards = script::verify(&verifier, environment, settings, step);
                let goes_on = matches!(&rewards, Ok(it) if it.reaches(&verifier.min_reward));
                let rewards = rewards.map(Ok).or_else(|it| blame::on_agent(it).map(Err))?;
                step.rewards = Some(rewards);
                Ok(goes_on && record.error.is_none())
            }
        }
    }
}
