//! What a trial is to be, whichever format asked for it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::Dir;
use glob::Pattern;
use nexus_base::{Deadline, Folder};
use nexus_environment::{Actor, Audience, ContainerSpec, Sidecars};
use nexus_grading::{Assertions, Judge, Rewards, Strategy};
use nexus_host::Settings;
use nexus_program::Launch;
use nexus_record::RunInput;
use nexus_record::bundle::ExpectedError;
use nexus_record::journal::Journal;

use crate::case_recording::CaseRecording;
use crate::health_check::HealthCheck;
use crate::record::StepRecord;
use crate::services::Program;
use crate::snapshot::{Paths, Snapshot};
use crate::verifier_models::VerifierModels;

pub const AGENT_FOLDER: &str = "/logs/agent";
pub const SOLUTION_PLACE: &str = "/solution";

pub struct TrialSpec<'a> {
    /// The operator's, with the container in which the agent acts.
    pub settings: Settings,
    /// What is done as that starts. With `None`, it starts only when a tool or a check needs it.
    pub startup: Option<Startup>,
    pub steps: Vec<Step<'a>>,
    /// How the steps' rewards add up.
    pub strategy: Strategy,
    /// What the trial asks for and does not get, though it can run without.
    pub omissions: Vec<String>,
    /// A harness's, which is running already, and replaces the agent's own timeout.
    pub deadline: Option<Deadline>,
    pub diff_for: Audience,
    /// Where its logs and its artifacts are kept.
    pub folder: Option<PathBuf>,
    /// The limit on each step's snapshot, if those are to be stored.
    pub max_snapshot: Option<u64>,
    /// Tries the reference solution, if there is one, and gives the paths that it changes.
    pub reference: Option<Box<dyn Fn() -> anyhow::Result<Arc<Paths>> + 'a>>,
}

/// What starts with a container, and what is done to it then.
pub struct Startup {
    pub sidecars: Sidecars,
    /// Folders that any user may write.
    pub shared_folders: &'static [&'static str],
    pub programs: Vec<Program>,
    /// The time for all of those to be ready.
    pub timeout: Duration,
    pub actions: Vec<Action>,
}

pub struct Step<'a> {
    /// Its name, which is empty if it is the only one.
    pub name: String,
    /// What the record shows of it, if the agent is not the engine.
    pub instruction: String,
    pub set_up: Vec<Action>,
    pub agent: Agent,
    /// A folder in the container, whose skills the agent is told of.
    pub skills: Option<PathBuf>,
    pub timeout: Duration,
    /// What grades it. With `None`, nothing is read or compared once the agent has gone.
    pub verifier: Option<Verifier<'a>>,
}

/// Who does a step's work.
pub enum Agent {
    Engine(Arc<RunInput>),
    Program(Arc<RunInput>, Launch),
    /// The reference solution: a folder with a script in it.
    Solution(Subfolder),
    /// The tests get the machine as it started.
    Nobody,
    /// One that has worked already. Its step starts from what it left, in an environment of its own.
    Recorded(Box<RecordedWork>),
}

pub struct RecordedWork {
    pub snapshot: Snapshot,
    /// What is known of the step, but for its grade.
    pub step: StepRecord,
    pub by_oracle: bool,
}

pub enum Verifier<'a> {
    Assertions(AssertionVerifier<'a>),
    Script(ScriptVerifier),
}

pub struct AssertionVerifier<'a> {
    pub assertions: Assertions,
    /// What their commands see, and the agent does not.
    pub tests: Option<Subfolder>,
    /// A case's own rules, or `None` for a request, whose response says for itself how its run ended.
    pub case: Option<CaseRules<'a>>,
}

/// What a case asks of its run, beside its assertions.
pub struct CaseRules<'a> {
    pub expected_error: Option<ExpectedError>,
    /// The recording that the case holds so far of this agent.
    pub own: Option<&'a CaseRecording>,
    /// What the run is compared with: the case's `journal/`, or else `own`.
    pub reference: Option<&'a Journal>,
    /// A run that is to be its first recording is compared with itself, as it will be in each replay.
    pub is_updated: bool,
    /// The trial is stored apart from the case, and there gives the grade that it had, even if that
    /// is the judge's error.
    pub is_stored_apart: bool,
    pub judge: Box<dyn Judge + 'a>,
}

/// Tests that leave a reward.
pub struct ScriptVerifier {
    /// What is done in the agent's container first. What that leaves with the results stays there.
    pub before: Vec<Action>,
    /// What is done in each sidecar after that.
    pub in_sidecars: Vec<(String, Vec<Action>)>,
    pub separate: Option<Box<SeparateEnvironment>>,
    pub actor: Actor,
    /// The models that they may call, if they ask for any.
    pub models: Option<VerifierModels>,
    /// The tests' folders, each laid over the last. There are none if the image holds the tests.
    pub tests: Vec<Subfolder>,
    pub timeout: Duration,
    /// Below this, no further step is taken.
    pub min_reward: Rewards,
    /// What is kept of the agent's machine, and all that a separate environment gets of it.
    pub artifacts: Vec<Artifact>,
}

/// An environment of the tests' own.
pub struct SeparateEnvironment {
    pub main: ContainerSpec,
    pub startup: Startup,
    /// Whether the agent's processes are ended before anything is taken from a sidecar.
    pub is_last: bool,
}

#[derive(Clone)]
pub struct Artifact {
    pub service: String,
    pub path: PathBuf,
    pub excluded: Vec<Pattern>,
}

/// Something that is done to a container, and not by its agent.
pub enum Action {
    /// Runs what follows as this actor.
    ActAs(Actor),
    EmptyFolder(&'static str),
    /// Fails if no test could run, whatever the agent does.
    RequireBash,
    /// Takes the variables that the shell's start-up files set.
    ReadProfile,
    /// Copies a folder's contents into the working folder.
    Upload(Subfolder),
    /// Runs a script of this name that lies in the working folder, and must succeed.
    RunScript(&'static str),
    /// Runs a command, which may fail.
    Run(String, Duration),
    /// The same with `sh`, since a sidecar may have no bash.
    RunInSidecar(String, Duration),
    AwaitHealth(HealthCheck),
}

/// A folder of a task or a case, which is opened when it is needed.
pub struct Subfolder(pub Folder, pub String);

impl AssertionVerifier<'_> {
    pub(crate) fn open_tests(&self) -> anyhow::Result<Option<Dir>> {
        self.tests.as_ref().map_or(Ok(None), Subfolder::open)
    }
}

impl Subfolder {
    /// Opens it, or gives `None` if it is not there.
    pub fn open(&self) -> anyhow::Result<Option<Dir>> {
        self.0.dir(&self.1)
    }
}

impl<'a> TrialSpec<'a> {
    /// A trial with no steps yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            startup: None,
            steps: Vec::new(),
            strategy: Strategy::default(),
            omissions: Vec::new(),
            deadline: None,
            diff_for: Audience::People,
            folder: None,
            max_snapshot: None,
            reference: None,
        }
    }

    /// The most memory that its containers can come to hold at once.
    pub fn footprint(&self) -> u64 {
        let of = |main: &ContainerSpec, startup: Option<&Startup>| {
            let sidecars = startup
                .iter()
                .flat_map(|it| it.sidecars.containers.values());
            sidecars
                .chain([main])
                .map(ContainerSpec::footprint)
                .fold(0, u64::saturating_add)
        };
        let separate = self.steps.iter().filter_map(|step| match &step.verifier {
            Some(Verifier::Script(verifier)) => verifier.separate.as_ref(),
            _ => None,
        });
        let separate = separate.map(|it| of(&it.main, Some(&it.startup))).max();
        of(&self.settings.container, self.startup.as_ref()).saturating_add(separate.unwrap_or(0))
    }

    /// Adds the one step of a request or a case, which has the operator's time.
    pub fn running(mut self, agent: Agent, checks: Option<AssertionVerifier<'a>>) -> Self {
        self.settings.container.is_compared = checks.is_some();
        let instruction = match (&agent, &checks) {
            (Agent::Engine(input) | Agent::Program(input, _), Some(_)) => input.inputs.join("\n"),
            _ => String::new(),
        };
        self.steps.push(Step {
            name: String::new(),
            instruction,
            set_up: Vec::new(),
            agent,
            skills: None,
            timeout: self.settings.timeout,
            verifier: checks.map(Verifier::Assertions),
        });
        self
    }
}

impl Agent {
    /// The program, if there is one, and else the engine.
    pub(crate) fn given(input: RunInput, program: Option<&Launch>) -> Self {
        match program {
            Some(launch) => Self::Program(input.into(), launch.clone()),
            None => Self::Engine(input.into()),
        }
    }

    pub fn is_oracle(&self) -> bool {
        match self {
            Self::Solution(_) => true,
            Self::Recorded(work) => work.by_oracle,
            Self::Engine(_) | Self::Program(..) | Self::Nobody => false,
        }
    }
}

impl Verifier<'_> {
    /// Whether it runs anything on what the agent left.
    pub fn runs_commands(&self) -> bool {
        match self {
            Self::Assertions(verifier) => verifier.assertions.runs_commands(),
            Self::Script(_) => true,
        }
    }
}
