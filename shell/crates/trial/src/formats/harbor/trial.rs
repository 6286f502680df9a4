//! A task as a trial.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use nexus_environment::Actor;
use nexus_record::RunInput;

use super::container::{Shortfall, TaskContainer, TaskHost};
use super::layout::LOG_FOLDERS;
use super::machine::Role;
use super::step::TaskStep;
use super::task::HarborTask;
use crate::spec::{
    Action, Agent, SOLUTION_SCRIPT, ScriptVerifier, SeparateContainer, Step, Subfolder, TrialSpec,
    Verifier,
};

const SETUP_SCRIPT: &str = "setup.sh";

/// Who is to do a task.
#[derive(Clone, Copy)]
pub enum Worker<'a> {
    /// The agent's input, but for a step's instruction.
    Engine(&'a RunInput),
    Solution,
    Nobody,
}

impl Worker<'_> {
    fn role_in(self, step: &TaskStep) -> &Role {
        match self {
            Self::Solution => &step.oracle,
            Self::Engine(_) | Self::Nobody => &step.agent,
        }
    }
}

/// Finds all that is missing now, so that it costs no model call.
pub fn spec(
    host: &TaskHost,
    task: &HarborTask,
    worker: Worker,
) -> Result<(TrialSpec<'static>, BTreeSet<Shortfall>)> {
    let mut roles = Vec::new();
    for step in &task.steps {
        let script = format!("{}/{SOLUTION_SCRIPT}", step.solution);
        if matches!(worker, Worker::Solution) && !task.folder.has(&script) {
            bail!("it has no {script} for --oracle to run");
        }
        roles.push(worker.role_in(step));
        roles.extend(step.hooks.iter().map(|(_, role)| role));
        roles.extend(step.separate.is_none().then_some(&step.verifier));
    }
    let main = TaskContainer::new(host, task, &task.machine, &roles)?;
    let mut shortfalls = BTreeSet::from_iter(main.shortfalls.clone());
    let mut spec = TrialSpec::new(host.settings.clone());
    for step in &task.steps {
        let (mut separate, mut container) = (None, &main);
        let own;
        if let Some(asked) = &step.separate {
            own = TaskContainer::new(host, task, &asked.machine, &[&step.verifier])?;
            let name = format!("verifier-{}", spec.steps.len() + 1);
            spec.others.insert(name.clone(), own.spec.clone());
            shortfalls.extend(&own.shortfalls);
            container = &own;
            separate = Some(SeparateContainer {
                name,
                startup: own.startup(&task.folder),
                artifacts: asked.artifacts.clone(),
            });
        }
        let inside = |name: &String| Subfolder(task.folder.clone(), name.clone());
        let mut before = Vec::new();
        for (command, role) in &step.hooks {
            before.push(Action::ActAs(main.actor(role)?));
            before.push(Action::Run(command.clone(), role.timeout));
        }
        let role = worker.role_in(step);
        // An artifact's link is followed with the rights of whoever may have made it.
        if separate.is_some() && !before.is_empty() {
            before.push(Action::ActAs(main.actor(role)?));
        }
        let mut set_up = set_up(task, step, main.actor(role)?, spec.steps.is_empty());
        set_up.extend(matches!(worker, Worker::Engine(_)).then_some(Action::ReadProfile));
        spec.steps.push(Step {
            name: step.name.clone(),
            instruction: step.instruction.clone(),
            set_up,
            skills: task.machine.skills.clone(),
            agent: match worker {
                Worker::Engine(input) => Agent::Engine(Arc::new(RunInput {
                    inputs: vec![step.instruction.clone()],
                    mcp_servers: task.machine.mcp_servers.clone(),
                    ..input.clone()
                })),
                Worker::Solution => Agent::Solution(inside(&step.solution)),
                Worker::Nobody => Agent::Nobody,
            },
            timeout: role.timeout,
            verifier: Some(Verifier::Script(ScriptVerifier {
                before,
                separate,
                actor: container.actor(&step.verifier)?,
                tests: step.tests.iter().map(inside).collect(),
                timeout: step.verifier.timeout,
                min_reward: step.min_reward.clone(),
            })),
        });
    }
    let lacking = shortfalls.iter().map(|it| it.describe().to_owned());
    spec.omissions = task.omissions.iter().cloned().chain(lacking).collect();
    (spec.startup, spec.strategy) = (Some(main.startup(&task.folder)), task.strategy);
    spec.settings.container = main.spec;
    Ok((spec, shortfalls))
}

fn set_up(task: &HarborTask, step: &TaskStep, actor: Actor, is_first: bool) -> Vec<Action> {
    let mut actions = vec![Action::ActAs(actor)];
    // Harbor moves these away between steps.
    if !is_first {
        actions.extend(LOG_FOLDERS.map(Action::EmptyFolder));
    }
    if let Some(name) = &step.workdir_files {
        actions.push(Action::Upload(Subfolder(task.folder.clone(), name.clone())));
        if task.folder.join(name).has(SETUP_SCRIPT) {
            actions.push(Action::RunScript(SETUP_SCRIPT));
        }
    }
    actions.extend(step.health_check.clone().map(Action::AwaitHealth));
    actions
}
