//! A step's set-up, and its agent's work.

use std::io;
use std::mem::take;
use std::sync::Arc;

use anyhow::Result;
use nexus_base::{Cause, Deadline, Failure, failure};
use nexus_contract::events::Kind;
use nexus_environment::Environment;
use nexus_environment::snapshot::Files;
use nexus_host::run;
use nexus_program::Launch;
use nexus_record::connections::Phase;
use nexus_record::{Keep, RunFolder, RunInput};

use super::state::Driver;
use crate::actions::{Performer, calling};
use crate::fork::{self, Fork};
use crate::record::{AgentRun, SOLUTION_SCRIPT};
use crate::snapshot::Snapshot;
use crate::spec::{Agent, SOLUTION_PLACE, Step};
use crate::{blame, skills};

impl Driver<'_> {
    pub fn plan(&mut self) -> Result<Environment> {
        let (startup, settings) = (self.spec.startup.as_ref(), &self.spec.settings);
        // One that starts at once is in namespaces, and so keeps nothing in a folder.
        let folder = Arc::new(RunFolder::create(
            startup.map_or(&settings.keep, |_| &Keep::No),
        )?);
        let environment = fork::plan(settings, startup, &folder);
        self.folder = startup.is_none().then_some(folder);
        Ok(environment)
    }

    /// Says whether the step can begin.
    pub fn set_up(&mut self, step: &Step, environment: &mut Environment) -> Result<bool> {
        let (startup, settings) = (self.spec.startup.as_ref(), &self.spec.settings);
        if let Agent::Recorded(work) = &step.agent {
            return self
                .restore(&work.snapshot, step, environment)
                .map(|()| true);
        }
        if let Some(startup) = startup.filter(|_| self.record.steps.is_empty()) {
            startup
                .perform(environment, settings)
                .map_err(blame::on_set_up)?;
        }
        let mut performer = Performer::new(&mut environment.main, settings);
        let (Err(error), name) = (performer.perform(&step.set_up), &step.name) else {
            let files = Files::of(&environment.main).ok().flatten();
            let before = files.and_then(|it| it.as_root(|| it.inventory()).ok());
            self.before = Some(before.unwrap_or_default());
            return Ok(true);
        };
        if self.record.steps.is_empty() {
            return Err(blame::on_set_up(error).context(format!("step {name}")));
        }
        self.record.failed_set_up = Some(format!("step {name}: {}", blame::on_agent(error)?));
        Ok(false)
    }

    /// Puts a new environment in the place of the last step's.
    fn restore(
        &mut self,
        snapshot: &Snapshot,
        step: &Step,
        environment: &mut Environment,
    ) -> Result<()> {
        let observed = take(&mut environment.main.observed);
        *environment = self.plan()?;
        let fork = Fork::of(&self.spec, step);
        let blame = |error| match failure::cause_of(&error) {
            Some(Cause::Host | Cause::Signal) => error,
            _ => Cause::BrokenMachine.error(format!("{error:#}")),
        };
        (*environment, self.record.work) = fork.restored(snapshot, |_| true).map_err(blame)?;
        environment.main.observed = observed;
        Ok(())
    }

    pub fn act(&mut self, step: &mut Step, mut environment: Environment) -> Result<Environment> {
        let files = match &mut step.agent {
            Agent::Engine(input) => {
                return self.run_agent(Arc::clone(input), None, step, environment);
            }
            Agent::Program(input, launch) => {
                return self.run_agent(Arc::clone(input), Some(launch.clone()), step, environment);
            }
            Agent::Recorded(work) => {
                self.step = take(&mut work.step);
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
        if self.spec.settings.keep.is_kept() {
            let folder = RunFolder::create(&self.spec.settings.keep)?;
            environment.save_workspace(&folder);
            self.record.sessions.push(folder.id.clone());
        }
        Ok(environment)
    }

    /// Runs the program, if there is one, and else the engine.
    fn run_agent(
        &mut self,
        mut input: Arc<RunInput>,
        program: Option<Launch>,
        step: &Step,
        mut environment: Environment,
    ) -> Result<Environment> {
        let (settings, running) = (&mut self.spec.settings, self.spec.deadline);
        let create = || RunFolder::create(&settings.keep).map(Arc::new);
        let folder = self.folder.take().map_or_else(create, Ok)?;
        let deadline = running.unwrap_or_else(|| Deadline::after(settings.allowed(step.timeout)));
        let skills = step
            .skills
            .as_ref()
            .and_then(|it| skills::listing(&environment.main, it));
        let servers = program
            .as_ref()
            .and_then(|_| skills::servers(&input.mcp_servers));
        for listing in skills.into_iter().chain(servers) {
            Arc::make_mut(&mut input)
                .inputs
                .iter_mut()
                .for_each(|text| *text += &listing);
        }
        self.record
            .sessions
            .extend(folder.is_kept().then(|| folder.id.clone()));
        let new = (input, &*settings, Arc::clone(&folder), deadline);
        let (mut response, live, left);
        match &program {
            None => ((response, live, environment), left) = (run::execute(new, environment), None),
            Some(launch) => {
                let ran = nexus_program::run::execute(launch, new, &mut environment.main)?;
                (response, live, left) = (ran.response, ran.run, Some(ran.left));
                self.step.program_output = ran.printed;
            }
        }
        environment.observe_sidecars(Phase::Agent);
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

        let calls = observed.iter().filter(|line| line.is(Kind::LlmRequest));
        let by_journal = settings
            .limits
            .less(calls.count() as u64, response.tokens.sum());
        settings.limits = left.unwrap_or(by_journal);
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
}
