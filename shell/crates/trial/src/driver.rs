//! Runs a trial: for each step its set-up, its agent, and then its verifier.

use std::io;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use nexus_base::{Cause, Deadline, Failure, failure, stderr, text};
use nexus_contract::events::Kind;
use nexus_contract::secrets::Secrets;
use nexus_environment::snapshot::Inventory;
use nexus_environment::{Audience, Environment, Observed, changes, checks};
use nexus_grants::Trusted;
use nexus_host::run;
use nexus_record::connections::Phase;
use nexus_record::journal::FORMAT;
use nexus_record::{Keep, RunFolder, RunInput};

use crate::actions::{Performer, calling};
use crate::fork::{self, Fork, Grade};
use crate::grading::Checks;
use crate::record::{AgentRun, SOLUTION_SCRIPT, StepRecord, TrialRecord};
use crate::service_record::tail;
use crate::snapshot::stored::not_regradable;
use crate::snapshot::{self, Snapshot};
use crate::spec::{Agent, AssertionVerifier, SOLUTION_PLACE, Step, TrialSpec, Verifier};
use crate::tampering::{Scene, Suspicion, Watch};
use crate::trial_folder::TrialFolder;
use crate::verify::assertions::{self, Commands};
use crate::verify::script;
use crate::{blame, services, skills};

/// How much of each container's log a record has. The trial's folder has the rest.
const RECORDED_LOG_BYTES: usize = 16 << 10;

struct Driver<'a> {
    /// The trial. Its limits are what is left of the operator's, which are for all steps together.
    spec: TrialSpec<'a>,
    /// The environment's own folder, if the agent's run is to share it.
    folder: Option<Arc<RunFolder>>,
    kept: Option<TrialFolder>,
    /// The step in hand.
    step: StepRecord,
    /// What had changed in the agent's container when it began. `None` if its work is known already.
    before: Option<Inventory>,
    /// By the index of each step that has one.
    suspicions: Vec<(usize, Suspicion)>,
    record: TrialRecord,
}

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
                    (&place, &mut self.step),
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

    /// Grades again each step whose tests used suspect files.
    fn examine(&mut self, steps: &[Step]) -> Result<()> {
        for (index, suspicion) in take(&mut self.suspicions) {
            // It has had its use, and the others need its share of the machine.
            self.record.environment = None;
            let fork = Fork {
                settings: &self.spec.settings.leaving_nothing(),
                ..Fork::of(&self.spec, &steps[index])
            };
            let reference = || {
                self.spec
                    .reference
                    .as_ref()
                    .map_or(Ok(Arc::default()), |it| it())
            };
            let (finding, files) = suspicion.examine(fork, &self.record.steps[index], reference)?;
            let step = &mut self.record.steps[index];
            let secrets = step.secrets(&self.spec.settings.grants);
            let conduct = step.conduct_mut();
            conduct.finding = Some(finding);
            conduct.suspects = Vec::from_iter(
                files
                    .iter()
                    .map(|it| secrets.scrub(&it.to_string_lossy()).into_owned()),
            );
        }
        Ok(())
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
    fn set_up(&mut self, step: &Step, environment: &mut Environment) -> Result<bool> {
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
            self.before = Some(snapshot::inventory_of(&environment.main).unwrap_or_default());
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
        (*environment, self.record.work) =
            fork.restored(snapshot, |_| true).map_err(not_regradable)?;
        environment.main.observed = observed;
        Ok(())
    }

    fn act(&mut self, step: &mut Step, mut environment: Environment) -> Result<Environment> {
        let files = match &mut step.agent {
            Agent::Engine(input) => {
                let mut environment = self.run_engine(&Arc::clone(input), step, environment)?;
                environment.observe_sidecars(Phase::Agent);
                return Ok(environment);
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
        self.record
            .sessions
            .extend(folder.is_kept().then(|| folder.id.clone()));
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

    /// Says whether the next step is due.
    fn verify(&mut self, step: &mut Step, environment: &mut Environment) -> Result<bool> {
        let Some(verifier) = &mut step.verifier else {
            return Ok(true);
        };
        tracing::debug!("the verifier begins");
        let (secrets, trusted) = (
            self.step.secrets(&self.spec.settings.grants),
            self.spec.settings.trusted.clone(),
        );
        let record = &mut self.record;
        if !matches!(step.agent, Agent::Recorded(_)) {
            // First, since a check may change the workspace.
            record.changes = changes::find(&environment.main, &secrets, self.spec.diff_for);
            record.diff.clone_from(&record.changes.diff);
            if self.spec.diff_for == Audience::Git {
                text::shorten(&mut record.diff, changes::MAX_SHOWN_BYTES);
            }
        }
        if let Verifier::Script(_) = verifier {
            blame::note_ending(
                record,
                &mut self.step,
                self.spec.settings.allowed(step.timeout),
            )?;
        }
        let is_watched = verifier.runs_commands()
            && !record.by_oracle
            && !matches!(step.agent, Agent::Nobody)
            && !trusted.covers("/");
        let watch = self.take_evidence(environment, is_watched, (&step.instruction, &trusted));
        let watch = match watch {
            Ok(watch) => watch,
            Err(error) => {
                return self
                    .refuse(verifier, blame::on_agent(error)?)
                    .map(|()| false);
            }
        };
        let goes_on = self.test(verifier, environment)?;
        if let Some(watch) = watch {
            self.end_watch(watch, environment, &secrets)?;
        }
        Ok(goes_on)
    }

    /// Ends a step whose tests cannot be trusted to run on what its agent has left.
    fn refuse(&mut self, verifier: &mut Verifier, cause: String) -> Result<()> {
        self.step.snapshot = self.spec.max_snapshot.map(|_| Err(cause.clone()));
        let Verifier::Assertions(verifier) = verifier else {
            self.step.rewards = Some(Err(cause));
            return Ok(());
        };
        let checks = take(&mut self.step.checks).broken_by(cause);
        assertions::verify(
            verifier,
            &mut self.step,
            Commands::Stored(Ok(checks).into()),
        )
    }

    /// Takes the snapshot if it is wanted, and begins to watch the agent's files.
    fn take_evidence<'b>(
        &mut self,
        environment: &mut Environment,
        is_watched: bool,
        (instruction, trusted): (&'b str, &'b Trusted),
    ) -> Result<Option<Watch<'b>>> {
        let max_snapshot = self.spec.max_snapshot;
        if !is_watched && max_snapshot.is_none() && !self.record.by_oracle {
            return Ok(None);
        }
        if is_watched {
            checks::ready(&mut environment.main);
        }
        let environment = &*environment;
        let unreadable = |error| {
            environment
                .main
                .blame("cannot look at what the agent left", error)
        };
        let scene = Scene::of(
            &environment.main,
            self.before.as_ref(),
            take(&mut self.record.work),
        );
        let Some(scene) = scene.map_err(unreadable)? else {
            self.step.snapshot = max_snapshot.map(|_| Ok(Arc::default()));
            return Ok(None);
        };
        self.record.work.clone_from(&scene.work);
        let take = |max_bytes| {
            scene
                .snapshot(environment, max_bytes)
                .map_err(|it| snapshot::explain(it, max_bytes))
        };
        self.step.snapshot = max_snapshot.map(take);
        let taken = self.step.snapshot.clone().and_then(Result::ok);
        let watch =
            is_watched.then(|| Watch::begin(scene, (environment, taken), instruction, trusted));
        Ok(watch.transpose().map_err(unreadable)?)
    }

    fn end_watch(
        &mut self,
        watch: Watch,
        environment: &Environment,
        secrets: &Secrets,
    ) -> Result<()> {
        let has_earned = !Grade::of(&self.step).is_nothing() && self.record.error.is_none();
        let ended = watch.end(&environment.main, has_earned, secrets);
        let (conduct, suspicion) = ended.map_err(|error| {
            environment
                .main
                .blame("cannot tell what the tests used", error)
        })?;
        *self.step.conduct_mut() = conduct;
        self.suspicions
            .extend(suspicion.map(|it| (self.record.steps.len(), it)));
        Ok(())
    }

    fn test(&mut self, verifier: &mut Verifier, environment: &mut Environment) -> Result<bool> {
        let (settings, step, record) = (&self.spec.settings, &mut self.step, &self.record);
        match verifier {
            Verifier::Assertions(verifier) => {
                if step.run.as_ref().is_some_and(|run| run.live.is_some()) {
                    step.checks.diff.clone_from(&record.diff);
                }
                let commands = Commands::Live(&mut environment.main, settings);
                let verified = assertions::verify(verifier, step, commands);
                let mut connections = environment.main.observe(Phase::Tests).iter();
                connections
                    .find(|it| it.outcome.lacked_grant())
                    .inspect(|denied| stderr::warn(denied));
                step.checks
                    .connections
                    .extend_from_slice(&environment.main.observed.connections);
                verified.map(|()| true)
            }
            Verifier::Script(verifier) => {
                script::leave_agents_log(step, &mut environment.main);
                let rewards = script::verify(verifier, environment, settings, step);
                environment.observe(Phase::Tests);
                let goes_on = matches!(&rewards, Ok(it) if it.reaches(&verifier.min_reward));
                let rewards = rewards.map(Ok).or_else(|it| blame::on_agent(it).map(Err))?;
                step.rewards = Some(rewards);
                Ok(goes_on && record.error.is_none())
            }
        }
    }
}
