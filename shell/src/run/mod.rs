//! The one path from a task to a response. Inspect mode, batches and cases all come through here.

mod place;
mod session;
mod trace;

use std::path::{Path, PathBuf};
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
    /// As the operator named it. A replay does not load it.
    pub image_name: Option<PathBuf>,
    pub keep: Keep,
    /// Set in a session.
    pub harness: Option<Harness>,
}

impl Settings {
    /// Keeps these from every agent, though its workspace or a grant holds them.
    pub fn hide(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        let resolved = paths.into_iter().map(crate::paths::resolve);
        Arc::make_mut(&mut self.policy).hidden.hide(resolved);
    }

    /// Hides the workspace's repository if an agent could take these tests from it.
    pub fn hide_history_of(&mut self, tests: &[PathBuf]) {
        if let Some(workspace) = self.workspace.as_ref().filter(|_| !tests.is_empty()) {
            Arc::make_mut(&mut self.policy)
                .hidden
                .hide_history_of(tests, workspace.path());
        }
    }

    /// Hides earlier commands' outputs too, and git's copies of all that is hidden, in each folder
    /// that an agent gets. It searches so many entries of each grant, and of the workspace.
    pub fn hide_traces(&mut self, of_grants: usize, of_workspace: usize) {
        let policy = Arc::make_mut(&mut self.policy);
        let grants = policy
            .read
            .iter()
            .chain(&policy.write)
            .map(|grant| (grant.as_path(), of_grants));
        let workspace = self
            .workspace
            .as_ref()
            .map(|workspace| (workspace.path(), of_workspace));
        for (folder, max_entries) in grants.chain(workspace) {
            policy.hidden.hide_outputs_in(folder, max_entries);
            policy.hidden.hide_history_in(folder);
        }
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
    let (has_named_files, search_paths) = (sandbox.has_named_files(), sandbox.search_paths());
    let (mut summary, end, environment) = sandbox.finish(RunEnd::from(result));
    let answer = end.into_result(&mut summary);
    let response = Response::new(
        Some(session.id.clone()),
        summary,
        answer,
        task.metadata.clone(),
    );

    let owes_workspace = session.is_kept() && task.script.is_none();
    let mut trace = Trace {
        environment,
        session,
        config,
        limits,
        secrets,
        owes_workspace,
        has_named_files,
        search_paths,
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

/// What a config means, whatever its comments, layout and keys. `None` if it does not parse.
pub fn normalise(config: &str, deadline: Deadline) -> Result<Option<String>, Failure> {
    let policy = Arc::<Policy>::default();
    let sandbox = Sandbox::dry_run(&policy, deadline, Writer::discarding(), Warnings::silent());
    wasm::normalise(sandbox, EngineLimits::new(deadline, policy.limits), config)
}
