//! The one path from a task to a response. Inspect mode, batches and cases all come through here.

mod place;
mod session;
mod trace;

use std::sync::Arc;
use std::time::Duration;

pub use place::{Misplaced, workdir};
pub use session::{Keep, Session};
pub use trace::Trace;

use crate::deadline::Deadline;
use crate::failure::Failure;
use crate::journal::{RunEnd, Writer};
use crate::limits::Ceilings;
use crate::sandbox::{Actor, EngineLimits, Environment, Harness, Policy, Sandbox, Workspace};
use crate::stderr::Warnings;
use crate::task::Task;
use crate::wasm::{self, Survey};
use crate::wire::Response;

/// How the operator wants runs to go.
#[derive(Clone)]
pub struct Settings {
    pub policy: Arc<Policy>,
    pub timeout: Duration,
    pub ceilings: Ceilings,
    pub workspace: Option<Workspace>,
    pub keep: Keep,
    /// Set in a session.
    pub harness: Option<Harness>,
}

impl Settings {
    /// Keeps these from every agent, though its workspace or a grant holds them.
    pub fn hide(&mut self, hidden: impl IntoIterator<Item = impl AsRef<std::path::Path>>) {
        Arc::make_mut(&mut self.policy)
            .hidden
            .extend(hidden.into_iter().map(crate::paths::resolve));
    }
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

/// Where a run's tools act.
pub enum Placement {
    /// A new environment.
    Fresh,
    /// A new one, in which checks will follow.
    Graded,
    /// Namespaces that are running already.
    Given(Box<Environment>),
}

/// Runs a task for real. If it has a Go Nexus script, that answers and nothing is touched.
pub fn execute(task: &Task, settings: &Settings, deadline: Deadline) -> CompletedRun {
    execute_in(Placement::Fresh, task, settings, deadline)
}

pub fn execute_in(
    placement: Placement,
    task: &Task,
    settings: &Settings,
    deadline: Deadline,
) -> CompletedRun {
    let session = match Session::create(&settings.keep) {
        Ok(created) => created,
        Err(failure) => return Response::failed(failure, task.metadata.clone()).into(),
    };
    let (journal, warnings) = (
        Writer::start(session.events.clone(), &session.id),
        Warnings::new(task.label.as_deref()),
    );
    let mut sandbox = match task.script {
        None => {
            let mut environment = session.environment(settings);
            match placement {
                Placement::Fresh => {}
                Placement::Graded => environment.plan_phases(Actor::default()),
                Placement::Given(given) => {
                    environment = *given;
                    environment.pass_to(&session.path, &settings.policy);
                }
            }
            if let Some(extras) = &task.extras {
                environment.lay_over_workspace(extras.files.clone());
            }
            // Only a guess, on which nothing but speed depends.
            if task.config.contains("nexus.tool.shell") {
                environment.expect_commands(deadline);
            }
            Sandbox::live(environment, deadline, journal, warnings)
        }
        Some(_) => Sandbox::dry_run(&settings.policy, deadline, journal, warnings),
    };
    sandbox.talk_to(settings.harness.clone());
    sandbox.expect_task_servers(task.mcp_servers.iter().map(|it| it.url.clone()).collect());
    let limits = settings.policy.limits;
    let (sandbox, result) = wasm::run(
        sandbox,
        EngineLimits::new(deadline, limits),
        task,
        &session.id,
    );
    let (config, secrets) = (sandbox.storable_config(&task.config), sandbox.secrets());
    let (summary, end, environment) = sandbox.finish(RunEnd::from(result));
    let was_stopped = end.stopped;
    let mut response = Response::new(
        Some(session.id.clone()),
        summary,
        end.into_result(),
        task.metadata.clone(),
    );
    response.was_stopped = was_stopped;

    let owes_workspace = session.is_kept() && task.script.is_none();
    let mut trace = Trace {
        environment,
        session,
        config,
        limits,
        secrets,
        owes_workspace,
    };
    trace.describe_if_kept(task, &response);
    // A harness may look at the files as soon as it has the response, but a late one must not wait.
    if deadline.check().is_ok() {
        trace.keep_workspace();
    }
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
