//! The one path from a task to a response. Inspect mode, batches and cases all come through here.

mod session;
mod trace;

use std::sync::Arc;
use std::time::Duration;

pub use session::{Keep, Session};
pub use trace::Trace;

use crate::deadline::Deadline;
use crate::failure::Failure;
use crate::journal::{RunEnd, Writer};
use crate::sandbox::{EngineLimits, Policy, Sandbox, Workspace};
use crate::stderr::Warnings;
use crate::task::Task;
use crate::wasm::{self, Survey};
use crate::wire::Response;

/// How the operator wants runs to go.
#[derive(Clone)]
pub struct Settings {
    pub policy: Arc<Policy>,
    pub timeout: Duration,
    pub workspace: Option<Workspace>,
    pub keep: Keep,
}

pub struct CompletedRun {
    pub response: Response,
    /// `None` if no session began.
    pub trace: Option<Trace>,
}

impl From<Response> for CompletedRun {
    fn from(response: Response) -> Self {
        Self {
            response,
            trace: None,
        }
    }
}

/// Runs a task for real. If it has a Go Nexus script, that answers and nothing is touched.
pub fn execute(task: &Task, settings: &Settings, deadline: Deadline) -> CompletedRun {
    let (session, file) = match Session::create(&settings.keep) {
        Ok(created) => created,
        Err(failure) => return Response::failed(failure, task.metadata.clone()).into(),
    };
    let (journal, warnings) = (
        Writer::start(file, &session.id),
        Warnings::new(task.label.as_deref()),
    );
    let mut sandbox = match task.script {
        None => Sandbox::live(&settings.policy, deadline, &session.path, journal, warnings),
        Some(_) => Sandbox::dry_run(&settings.policy, deadline, journal, warnings),
    };
    let copied = settings
        .workspace
        .iter()
        .try_for_each(|source| sandbox.copy_workspace(source, session.sessions_folder()));

    let limits = settings.policy.limits;
    let (sandbox, result) = match copied {
        Ok(()) => wasm::run(
            sandbox,
            EngineLimits::new(deadline, limits),
            task,
            &session.id,
        ),
        Err(failure) => (sandbox, Err(failure)),
    };
    let config = sandbox.storable_config(&task.config);
    let (summary, end) = sandbox.finish(RunEnd::from(result));
    let response = Response::new(
        Some(session.id.clone()),
        summary,
        end.into_result(),
        task.metadata.clone(),
    );

    let trace = Trace {
        session,
        config,
        limits,
    };
    trace.describe_if_kept(task, &response);
    CompletedRun {
        response,
        trace: Some(trace),
    }
}

pub struct Review {
    pub survey: Result<Survey, Failure>,
    /// The config without its keys, if it parsed.
    pub storable_config: Option<String>,
}

/// Boots a config and runs nothing.
pub fn review(
    config: &str,
    policy: &Arc<Policy>,
    deadline: Deadline,
    warnings: Warnings,
) -> Review {
    let sandbox = Sandbox::dry_run(policy, deadline, Writer::discarding(), warnings);
    let (sandbox, result) =
        wasm::check(sandbox, EngineLimits::new(deadline, policy.limits), config);
    Review {
        survey: result.flatten(),
        storable_config: sandbox.storable_config(config),
    }
}
