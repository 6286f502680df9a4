//! The one path from a task to a response. Inspect mode, batches and cases all come through here.

mod scratch;
mod session;
mod task;
mod workspace;

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use session::{Keep, Session};
pub use task::Task;

use crate::deadline::Deadline;
use crate::journal::{self, Ending, Header, Provenance, Writer};
use crate::sandbox::{Limits, Policy, Sandbox};
use crate::stderr::Warnings;
use crate::wasm::{self, Host, Live, Script, Snapshot, Survey, World};
use crate::wire::{ErrorCode, Failure, Response};

/// How the operator wants runs to go.
#[derive(Clone)]
pub struct Settings {
    pub policy: Arc<Policy>,
    pub timeout: Duration,
    pub workspace: Option<PathBuf>,
    pub keep: Keep,
}

pub struct Finished {
    pub response: Response,
    /// `None` if no session began.
    pub trace: Option<Trace>,
}

/// What a run leaves to be stored or graded. Dropping it removes the session.
pub struct Trace {
    pub session: Session,
    /// The config without its keys, if it parsed.
    pub config: Option<String>,
    limits: Limits,
}

impl Trace {
    pub fn header(&self, task: &Task) -> Header {
        Header {
            schema_version: "1".to_owned(),
            created_at: self.session.created_at,
            session_id: self.session.id.clone(),
            nexus: Some(Provenance {
                format: journal::FORMAT,
                digest: task.digest(),
                max_turns: task.max_turns,
                metadata: task.metadata.clone(),
                overlay: task.overlay,
                default_role: task.default_role.clone(),
                limits: self.limits,
                config_stored: self.config.is_some(),
            }),
        }
    }
}

/// Runs a task for real. With a `script`, a Go Nexus journal answers and nothing is touched.
pub fn execute(
    task: &Task,
    script: Option<Script>,
    settings: &Settings,
    deadline: Deadline,
) -> Finished {
    let (session, file) = match Session::create(&settings.keep) {
        Ok(created) => created,
        Err(failure) => {
            return Finished {
                response: Response::failed(failure, task.metadata.clone()),
                trace: None,
            };
        }
    };
    let (mut journal, mut warnings) = (
        Writer::new(file, &session.id),
        Warnings::new(task.label.as_deref()),
    );
    let mut prepared = journal.record(
        journal::SESSION_START,
        &serde_json::json!({ "session_id": session.id }),
    );
    if let Some(source) = settings.workspace.as_ref().filter(|_| script.is_none()) {
        prepared =
            prepared.and_then(|()| workspace::copy(source, &session, &deadline, &mut warnings));
    }

    let limits = settings.policy.limits;
    let (journal, snapshot, ended) = match prepared {
        Err(failure) => (journal, Snapshot::Unsafe, Err(failure)),
        Ok(()) => {
            let sandbox = Sandbox::new(
                &settings.policy,
                deadline,
                script.is_none().then(|| session.path.clone()),
            );
            let host = Host::new(
                World::Live(Box::new(Live { sandbox, journal })),
                deadline,
                limits,
                warnings,
            );
            let (request, setup) = task.for_engine(&session.id, script);
            let (host, ended) = wasm::run(host, &request, &setup);
            let World::Live(live) = host.world else {
                unreachable!("a host keeps its world")
            };
            // Dropping the sandbox here ends any command that still runs.
            (live.journal, host.snapshot, ended)
        }
    };
    let mut ending = Ending::from(ended);
    let response =
        journal
            .finish(&mut ending)
            .into_response(&session.id, ending, task.metadata.clone());

    let trace = Trace {
        session,
        config: snapshot.of(&task.config),
        limits,
    };
    trace.session.describe_if_kept(&trace, task, &response);
    Finished {
        response,
        trace: Some(trace),
    }
}

/// Boots a config and runs nothing. Also gives the config without its keys, if it parsed.
pub fn review(
    config: &str,
    policy: &Arc<Policy>,
    deadline: Deadline,
    warnings: Warnings,
) -> (Result<Survey, Failure>, Option<String>) {
    let live = Live {
        sandbox: Sandbox::new(policy, deadline, None),
        journal: Writer::new(std::io::sink(), ""),
    };
    let (host, ended) = wasm::check(
        Host::new(
            World::Live(Box::new(live)),
            deadline,
            policy.limits,
            warnings,
        ),
        config,
    );
    (ended.flatten(), host.snapshot.of(config))
}

/// Turns a panic of the shell's own into a failure, so that there is a response whatever happens.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Failure::new(
            ErrorCode::Internal,
            format!("the shell panicked: {}", message.unwrap_or("no message")),
        )
    })
}
