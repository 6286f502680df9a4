//! Runs a trial: for each step its set-up, its agent, and then its verifier.

use std::io;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nexus_base::{Cause, Deadline, Failure, failure, stderr, text};
use nexus_contract::events::Kind;
use nexus_environment::{Audience, Container, Environment, Observed, changes};
use nexus_host::{engine_id, run};
use nexus_record::connections::Phase;
use nexus_record::journal::FORMAT;
use nexus_record::{Keep, RunFolder, RunInput, trajectory};

use crate::actions::{Performer, calling};
use crate::grading::Checks;
use crate::record::{AgentRun, StepRecord, TrialRecord};
use crate::spec::{
    AGENT_FOLDER, Agent, AssertionVerifier, SOLUTION_SCRIPT, Step, TrialSpec, Verifier,
};
use crate::verify::assertions::{self, Commands};
use crate::verify::script;
use crate::{blame, services, skills};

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
    record.connections.clone_from(&step.checks.connections);
    record
}

impl Driver<'_> {
    fn take_steps(&mut self) -> Result<()> {
        let mut environment = self.plan()?;
        let mut goes_on = self.start(&mut environment).map(|()| true);
        for step in take(&mut self.spec.steps) {
            if matches!(goes_on, Ok(true)) {
                goes_on = self.set_up(&step, &mut environment);
            }
            environment.observe(Phase::SetUp);
            if !matches!(goes_on, Ok(true)) {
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

    fn plan(&mut self) -> Result<Environment> {
        let sidecars = self.spec.startup.as_ref().map(|it| it.sidecars.clone());
        let (sidecars, settings) = (sidecars.unwrap_or_default(), &self.spec.settings);
        // One that starts at once is in namespaces, and so keeps nothing in a folder.
        let folder = Arc::new(match self.spec.startup {
            Some(_) => RunFolder::create(&Keep::No)?,
            None => RunFolder::create(&settings.keep)?,
        });
        let main = settings.container.clone();
        let environment = Environment::new(&settings.grants, main, sidecars, &folder);
        self.folder = self.spec.startup.is_none().then_some(folder);
        Ok(environment)
    }

    fn start(&self, environment: &mut Environment) -> Result<()> {
        let mut startup = self.spec.startup.iter();
        let started = startup.try_for_each(|it| it.perform(environment, &self.spec.settings));
        started.map_err(blame::on_set_up)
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
            Agent::Engine(input) => {
                let mut environment = self.run_engine(input, step, environment)?;
                environment.observe_sidecars(Phase::Agent);
                return Ok(environment);
            }
            Agent::Solution(files) => files,
            Agent::Nobody => return Ok(environment),
        };
        let mut performer = Performer::new(&mut environment.main, &self.spec.settings);
        performer.upload(files, SOLUTION_PLACE.as_ref())?;
        let script = calling(&format!("{SOLUTION_PLACE}/{SOLUTION_SCRIPT}"));
        self.step.solution = Some(performer.run(&script, step.timeout)?);
        environment.observe(Phase::Solution);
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
        let mut input = Arc::clone(input);
        if let Some(listing) = step
            .skills
            .as_ref()
            .and_then(|it| skills::listing(&environment.main, it))
        {
            Arc::make_mut(&mut input)
                .inputs
                .iter_mut()
                .for_each(|text| *text += &listing);
        }
        let new = (input, &*settings, Arc::clone(&folder), deadline);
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
                let verified = assertions::verify(verifier, step, commands);
                let denied = environment
                    .main
                    .observe(Phase::Tests)
                    .iter()
                    .find(|it| it.outcome.lacked_grant());
                denied.inspect(|denied| stderr::warn(denied));
                step.checks
                    .connections
                    .clone_from(&environment.main.observed.connections);
                verified.map(|()| true)
            }
            Verifier::Script(verifier) => {
                blame::note_ending(record, step, settings.allowed(timeout))?;
                leave_agents_log(step, &mut environment.main);
                let rewards = script::verify(&verifier, environment, settings, step);
                environment.observe(Phase::Tests);
                let goes_on = matches!(&rewards, Ok(it) if it.reaches(&verifier.min_reward));
                let rewards = rewards.map(Ok).or_else(|it| blame::on_agent(it).map(Err))?;
                step.rewards = Some(rewards);
                Ok(goes_on && record.error.is_none())
            }
        }
    }
}

/// Writes the files that Harbor's agents leave for the tests. An agent that has left no room for
/// them does without.
fn leave_agents_log(step: &StepRecord, container: &mut Container) {
    let mut put = |name, text: &str| drop(container.put_file(AGENT_FOLDER.as_ref(), name, text));
    if let Some(AgentRun {
        observed,
        live: Some(live),
        ..
    }) = &step.run
        && let Some(trajectory) = trajectory::of(&live.folder.id, engine_id(), observed)
    {
        put("trajectory.json", trajectory.get());
    }
    if let Some(solution) = &step.solution {
        put("oracle.txt", &solution.output);
        if let Some(code @ 1..) = solution.exit_code {
            put("exit-code.txt", &code.to_string());
        }
    }
}
