//! Everything that a run can do to the world, and every check on it. The engine is not trusted.
//!
//! The capabilities are private to this folder, and [`Sandbox::perform`] is the only way to them.
//! It checks the deadline, scrubs keys from the result and journals it, whatever the effect. Each
//! capability checks its own grants, against the operator's [`Policy`].

mod budget;
mod clock;
mod commands;
mod concealment;
#[cfg_attr(not(target_os = "linux"), path = "unconfinable.rs")]
pub mod confinement;
mod disk;
mod ending;
mod engine_limits;
mod environment;
mod files;
mod grants;
mod harness;
mod http;
mod keeper;
mod mcp;
mod policy;
mod quotas;
mod reporter;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

pub use self::commands::MAX_ARGUMENT_BYTES;
pub use concealment::Concealment;
pub use engine_limits::EngineLimits;
pub use environment::{Actor, Environment, Hidden, Hosts, Workspace};
pub use grants::NetGrant;
pub use harness::Harness;
pub use keeper::{KEEPER_MODE, keep};
use nexus_contract::events::{Event, Place};
use nexus_contract::json;
use nexus_contract::secrets::Secrets;
use nexus_contract::tally::{RunSummary, Tally};
pub use policy::{Isolation, NetworkUse, Policy};
pub use quotas::Quotas;
pub use reporter::{CheckedEvent, Reporter};

use self::budget::Budget;
use self::http::Http;
use self::mcp::Mcp;
use self::quotas::Quota;
use self::waiting::Waiting;
use crate::deadline::Deadline;
use crate::effects::commands::{Collect, CommandOutput, Shell, StartCommand};
use crate::effects::waiting::{PendingId, Wait};
use crate::effects::{Effect, EffectRecord};
use crate::failure::{Cause, Failure};
use crate::image::Owners;
use crate::journal::{RunEnd, Writer};
use crate::stderr::Warnings;

/// The folder in a session that holds the workspace, unless namespaces do.
pub const WORKSPACE_FOLDER: &str = "files";
/// A check may be the first to need the environment, and so wait for a copy of the workspace.
const MIN_TIME_TO_START: Duration = Duration::from_secs(60);

pub struct Sandbox {
    mode: Mode,
    capabilities: Capabilities,
}

enum Mode {
    Live,
    /// Reads what is granted, and neither writes, sends, runs nor sleeps.
    DryRun,
}

pub struct Capabilities {
    policy: Arc<Policy>,
    deadline: Deadline,
    budget: Budget,
    http: Http,
    harness: Option<Harness>,
    /// Before the environment, so that its commands end first.
    waiting: Waiting,
    mcp: Mcp,
    environment: Environment,
    journal: Writer,
    reporter: Reporter,
    /// The config has named a host path, or a program.
    has_named_files: bool,
    /// The folders in which its programs look for modules. The journal has no variables.
    search_paths: Vec<String>,
}

/// How a capability carries out one of its effects.
pub trait Perform: Effect {
    /// Whether a dry run may perform it as it is.
    const CHANGES_NOTHING: bool = false;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure>;

    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        if Self::CHANGES_NOTHING {
            return self.perform(capabilities);
        }
        Err(broken_rule(&format!(
            "asked for {} in a dry run",
            Self::KIND
        )))
    }
}

/// Whose an image's files must be, for this process to run in it.
pub fn image_owners() -> Owners {
    if confinement::maps_many_ids() {
        Owners::Shifted
    } else {
        Owners::Ours
    }
}

/// The engine broke a rule of the interface.
fn broken_rule(what: &str) -> Failure {
    Failure::new(Cause::Internal, format!("the engine {what}"))
}

impl Sandbox {
    pub fn live(
        environment: Environment,
        deadline: Deadline,
        journal: Writer,
        warnings: Warnings,
    ) -> Self {
        let Self { capabilities, .. } =
            Self::dry_run(&environment.policy, deadline, journal, warnings);
        Self {
            mode: Mode::Live,
            capabilities: Capabilities {
                environment,
                ..capabilities
            },
        }
    }

    pub fn dry_run(
        policy: &Arc<Policy>,
        deadline: Deadline,
        journal: Writer,
        warnings: Warnings,
    ) -> Self {
        let mut reporter = Reporter::new(warnings);
        reporter.secrets = policy.secrets();
        let capabilities = Capabilities {
            policy: Arc::clone(policy),
            deadline,
            budget: Budget::new(policy.limits),
            http: Http::default(),
            harness: None,
            waiting: Waiting::default(),
            mcp: Mcp::default(),
            environment: Environment::new(policy, "".as_ref(), "".as_ref(), None),
            journal,
            reporter,
            has_named_files: false,
            search_paths: Vec::new(),
        };
        Self {
            mode: Mode::DryRun,
            capabilities,
        }
    }

    pub fn talk_to(&mut self, harness: Option<Harness>) {
        self.capabilities.harness = harness;
    }

    /// In these URLs of a task's MCP servers, loopback means the environment's own.
    pub fn expect_task_servers(&mut self, urls: Vec<String>) {
        self.capabilities.mcp.task_urls = urls;
    }

    pub fn perform<E: Perform>(&mut self, mut effect: E) -> Result<E::Output, Failure> {
        let capabilities = &mut self.capabilities;
        capabilities.deadline.check()?;
        let result = match self.mode {
            Mode::Live => effect.perform(capabilities),
            Mode::DryRun => effect.dry_run(capabilities),
        };
        for warning in capabilities.environment.warnings.drain(..) {
            capabilities.reporter.warn(&warning);
        }
        let mut record = EffectRecord {
            call: effect,
            result: result?,
        };
        let mut line = json::to_text(&record);
        if let Some(scrubbed) = capabilities.reporter.secrets.scrub_json(&line) {
            let garbled = |_| {
                Failure::new(
                    Cause::Setup,
                    "an API key is an ordinary word, and cannot be scrubbed; use another",
                )
            };
            record = serde_json::from_str(&scrubbed).map_err(garbled)?;
            line = scrubbed;
        }
        budget::admit_line(&capabilities.journal, &line)?;
        capabilities.journal.write_own(E::KIND, &line)?;
        Ok(record.result)
    }

    /// Ends a slow effect, and forgets its result.
    pub fn release(&mut self, id: PendingId) {
        self.capabilities.waiting.release(id);
    }

    /// Gives the time of the event.
    pub fn emit(&mut self, place: Place, kind: &str, payload: String) -> Result<Duration, Failure> {
        let Capabilities {
            deadline,
            budget,
            harness,
            http,
            journal,
            reporter,
            ..
        } = &mut self.capabilities;
        deadline.check()?;
        let CheckedEvent { event, payload } = reporter.check_event(kind, payload)?;
        if let (Event::LlmRequest(_), Some(harness)) = (&event, harness) {
            harness.link().require_reader()?;
        }
        budget::admit_line(journal, &payload)?;
        budget.admit_event(journal.tally(), place, &event)?;
        let at = journal.write_event(place, &event, &payload)?;
        http.stalls.observe(place, at, &event);
        Ok(at)
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.capabilities.reporter
    }

    pub fn tally(&self) -> &Tally {
        self.capabilities.journal.tally()
    }

    /// The config without its keys, if the engine could parse it.
    pub fn storable_config(&self, given: &str) -> Option<String> {
        self.capabilities.reporter.storable_config(given)
    }

    pub fn has_named_files(&self) -> bool {
        self.capabilities.has_named_files
    }

    pub fn search_paths(&self) -> Vec<String> {
        self.capabilities.search_paths.clone()
    }

    /// The operator's keys, and the config's.
    pub fn secrets(&self) -> Secrets {
        self.capabilities.reporter.secrets.clone()
    }

    /// Ends the effects that are in flight, and then the journal. The environment lives on, for the checks.
    pub fn finish(mut self, end: RunEnd) -> (RunSummary, RunEnd, Environment) {
        let end = self.capabilities.settle(end);
        let Capabilities {
            waiting,
            mcp,
            journal,
            reporter,
            environment,
            ..
        } = self.capabilities;
        drop(waiting);
        let (summary, end) = journal.finish(reporter.scrub_end(end));
        drop(mcp);
        (summary, end, environment)
    }
}

/// Runs a check, or one of a task's own commands, in an environment, confined like any other.
pub fn run_command(
    environment: &mut Environment,
    shell: Shell,
    script: &str,
    timeout: Duration,
) -> Result<CommandOutput, Failure> {
    // The command's own timeout comes first, and keeps its output.
    let deadline = Deadline::after(timeout.saturating_mul(2).max(MIN_TIME_TO_START));
    let mut sandbox = Sandbox::live(
        std::mem::take(environment),
        deadline,
        Writer::discarding(),
        Warnings::new(None),
    );
    let timeout_ms = nexus_contract::duration::millis(timeout);
    let command = StartCommand {
        script: script.to_owned(),
        shell,
        timeout_ms,
        max_stream_bytes: u64::MAX,
        ..StartCommand::default()
    };
    let output = sandbox.perform(command).and_then(|started| {
        sandbox.perform(Wait {
            among: vec![started],
        })?;
        sandbox.perform(Collect { started })
    });
    *environment = sandbox.capabilities.environment;
    output
}
