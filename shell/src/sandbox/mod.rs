//! Everything that a run can do to the world, and every check on it. The engine is not trusted.
//!
//! The capabilities are private to this folder, and [`Sandbox::perform`] is the only way to them.
//! It checks the deadline, scrubs keys from the result and journals it, whatever the effect. Each
//! capability checks its own grants, against the operator's [`Policy`].

mod budget;
mod clock;
mod commands;
mod engine_limits;
mod files;
mod grants;
mod http;
mod policy;
mod reporter;
mod waiting;
mod workspace;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use commands::{KEEPER_MODE, confinement, keep};
pub use engine_limits::EngineLimits;
pub use grants::NetGrant;
use nexus_contract::events::Place;
use nexus_contract::json;
use nexus_contract::tally::{RunSummary, Tally};
pub use policy::Policy;
pub use reporter::{CheckedEvent, Reporter};
pub use workspace::Workspace;

use self::budget::Budget;
use self::files::Files;
use self::http::Http;
use self::waiting::Waiting;
use crate::deadline::Deadline;
use crate::effects::commands::{Collect, CommandOutput, StartCommand};
use crate::effects::waiting::{PendingId, Wait};
use crate::effects::{Effect, EffectRecord};
use crate::failure::{ErrorCode, Failure};
use crate::journal::{RunEnd, Writer};
use crate::stderr::Warnings;

/// The folder in a session where the tools work.
pub const WORKSPACE_FOLDER: &str = "files";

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
    /// The session's folder. A dry run has none, and this is empty.
    session: PathBuf,
    budget: Budget,
    files: Files,
    http: Http,
    waiting: Waiting,
    journal: Writer,
    reporter: Reporter,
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

/// The engine broke a rule of the interface.
fn broken_rule(what: &str) -> Failure {
    Failure::new(ErrorCode::Internal, format!("the engine {what}"))
}

impl Sandbox {
    pub fn live(
        policy: &Arc<Policy>,
        deadline: Deadline,
        session: &Path,
        journal: Writer,
        warnings: Warnings,
    ) -> Self {
        let Self {
            mut capabilities, ..
        } = Self::dry_run(policy, deadline, journal, warnings);
        capabilities.session = session.to_owned();
        capabilities.files = Files::with_workspace(session.join(WORKSPACE_FOLDER));
        Self {
            mode: Mode::Live,
            capabilities,
        }
    }

    pub fn dry_run(
        policy: &Arc<Policy>,
        deadline: Deadline,
        journal: Writer,
        warnings: Warnings,
    ) -> Self {
        let mut reporter = Reporter::new(warnings);
        policy.keys().for_each(|key| reporter.secrets.add(&key));
        let capabilities = Capabilities {
            policy: Arc::clone(policy),
            deadline,
            session: PathBuf::new(),
            budget: Budget::new(policy.limits),
            files: Files::default(),
            http: Http::default(),
            waiting: Waiting::default(),
            journal,
            reporter,
        };
        Self {
            mode: Mode::DryRun,
            capabilities,
        }
    }

    pub fn perform<E: Perform>(&mut self, mut effect: E) -> Result<E::Output, Failure> {
        let capabilities = &mut self.capabilities;
        capabilities.deadline.check()?;
        let result = match self.mode {
            Mode::Live => effect.perform(capabilities),
            Mode::DryRun => effect.dry_run(capabilities),
        }?;
        let mut record = EffectRecord {
            call: effect,
            result,
        };
        let mut line = json::to_text(&record);
        if let Some(scrubbed) = capabilities.reporter.secrets.scrub_json(&line) {
            let garbled = |_| {
                Failure::new(
                    ErrorCode::RunFailed,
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
            journal,
            reporter,
            ..
        } = &mut self.capabilities;
        deadline.check()?;
        let CheckedEvent { event, payload } = reporter.check_event(kind, payload)?;
        budget::admit_line(journal, payload.get())?;
        budget.admit_event(journal.tally(), place, &event)?;
        journal.write_event(place, &event, payload.get())
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.capabilities.reporter
    }

    pub fn tally(&self) -> &Tally {
        self.capabilities.journal.tally()
    }

    /// Starts the tools' folder as a copy, which leaves out `sessions_folder`. A dry run has none.
    pub fn copy_workspace(
        &mut self,
        source: &Workspace,
        sessions_folder: &Path,
    ) -> Result<(), Failure> {
        match self.mode {
            Mode::Live => workspace::copy(source, sessions_folder, &mut self.capabilities),
            Mode::DryRun => Ok(()),
        }
    }

    /// The config without its keys, if the engine could parse it.
    pub fn storable_config(&self, given: &str) -> Option<String> {
        self.capabilities.reporter.storable_config(given)
    }

    /// Ends whatever still runs, and then the journal.
    pub fn finish(self, end: RunEnd) -> (RunSummary, RunEnd) {
        let Capabilities {
            waiting,
            journal,
            reporter,
            ..
        } = self.capabilities;
        drop(waiting);
        journal.finish(reporter.scrub_end(end))
    }
}

/// Runs one of the operator's own commands in a session's workspace, confined like any other.
pub fn run_command(
    policy: &Arc<Policy>,
    session: &Path,
    script: &str,
    timeout: Duration,
) -> Result<CommandOutput, Failure> {
    // The command's own timeout comes first, and keeps its output.
    let deadline = Deadline::after(timeout.saturating_mul(2));
    let mut sandbox = Sandbox::live(
        policy,
        deadline,
        session,
        Writer::discarding(),
        Warnings::silent(),
    );
    let timeout_ms = nexus_contract::duration::millis(timeout);
    let started = sandbox.perform(StartCommand {
        script: script.to_owned(),
        timeout_ms,
        ..StartCommand::default()
    })?;
    sandbox.perform(Wait {
        among: vec![started],
    })?;
    sandbox.perform(Collect { started })
}
