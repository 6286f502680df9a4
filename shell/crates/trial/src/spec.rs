//! What a trial is to be, whichever format asked for it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::Dir;
use glob::Pattern;
use nexus_base::{Deadline, Folder};
use nexus_environment::{Actor, Audience, ContainerSpec};
use nexus_host::Settings;
use nexus_record::RunInput;
use nexus_record::bundle::{Bundle, ExpectedError};

use crate::grading::{Assertions, Judge, Rewards, Strategy};
use crate::health_check::HealthCheck;

pub const TEST_SCRIPT: &str = "test.sh";
pub const AGENT_FOLDER: &str = "/logs/agent";
pub const SOLUTION_SCRIPT: &str = "solve.sh";

pub struct TrialSpec<'a> {
    /// The operator's, with the container in which the agent acts.
    pub settings: Settings,
    /// What is done as that starts. With `None`, it starts only when a tool or a check needs it.
    pub startup: Option<Vec<Action>>,
    /// The environment's other containers, by name.
    pub others: BTreeMap<String, ContainerSpec>,
    pub steps: Vec<Step<'a>>,
    /// How the steps' rewards add up.
    pub strategy: Strategy,
    /// What the trial asks for and does not get, though it can run without.
    pub omissions: Vec<String>,
    /// A harness's, which is running already, and replaces the agent's own timeout.
    pub deadline: Option<Deadline>,
    pub diff_for: Audience,
}

pub struct Step<'a> {
    /// Its name, which is empty if it is the only one.
    pub name: String,
    /// What the record shows of it, if the agent is not the engine.
    pub instruction: String,
    pub set_up: Vec<Action>,
    pub agent: Agent,
    /// A folder in the container, whose skills the engine is told of.
    pub skills: Option<PathBuf>,
    pub timeout: Duration,
    /// What grades it. With `None`, nothing is read or compared once the agent has gone.
    pub verifier: Option<Verifier<'a>>,
}

/// Who does a step's work.
pub enum Agent {
    Engine(Arc<RunInput>),
    /// The reference solution: a folder with a script in it.
    Solution(Subfolder),
    /// The tests get the machine as it started.
    Nobody,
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
    /// What the case holds so far. The run is compared with its recording.
    pub own: &'a Bundle,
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
    pub separate: Option<SeparateContainer>,
    pub actor: Actor,
    /// The tests' folders, each laid over the last. There are none if the image holds the tests.
    pub tests: Vec<Subfolder>,
    pub timeout: Duration,
    /// Below this, no further step is taken.
    pub min_reward: Rewards,
}

/// One of the environment's other containers, in which tests run.
pub struct SeparateContainer {
    pub name: String,
    pub startup: Vec<Action>,
    /// All that it gets of the agent's container.
    pub artifacts: Vec<Artifact>,
}

#[derive(Clone)]
pub struct Artifact {
    pub path: PathBuf,
    pub excluded: Vec<Pattern>,
}

/// Something that is done to a container, and not by its agent.
pub enum Action {
    /// Runs what follows as this actor.
    ActAs(Actor),
    /// Makes a folder that any user may write.
    ShareFolder(&'static str),
    EmptyFolder(&'static str),
    /// Starts the image's entry point, and waits for its health check, if it has those.
    StartImage,
    /// Takes the variables that the shell's start-up files set.
    ReadProfile,
    /// Copies a folder's contents into the working folder.
    Upload(Subfolder),
    /// Runs a script of this name that lies in the working folder, and must succeed.
    RunScript(&'static str),
    /// Runs a command, which may fail.
    Run(String, Duration),
    AwaitHealth(HealthCheck),
}

/// A folder of a task or a case, which is opened when it is needed.
pub struct Subfolder(pub Folder, pub String);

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
            others: BTreeMap::new(),
            steps: Vec::new(),
            strategy: Strategy::default(),
            omissions: Vec::new(),
            deadline: None,
            diff_for: Audience::People,
        }
    }

    /// Adds a step in which the engine runs, in the operator's time.
    pub fn running(mut self, input: Arc<RunInput>, checks: Option<AssertionVerifier<'a>>) -> Self {
        self.steps.push(Step {
            name: String::new(),
            instruction: String::new(),
            set_up: Vec::new(),
            agent: Agent::Engine(input),
            skills: None,
            timeout: self.settings.timeout,
            verifier: checks.map(Verifier::Assertions),
        });
        self
    }
}
