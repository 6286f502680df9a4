//! A task as a trial.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use nexus_environment::{Actor, MAIN_SERVICE};
use nexus_record::RunInput;

use super::container::{Shortfall, TaskContainers, TaskHost};
use super::layout::LOG_FOLDERS;
use super::machine::Role;
use super::step::{Hook, TaskStep};
use super::task::HarborTask;
use crate::provenance::ImageId;
use crate::record::SOLUTION_SCRIPT;
use crate::spec::{
    Action, Agent, ScriptVerifier, SeparateEnvironment, Step, Subfolder, TrialSpec, Verifier,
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

/// What a task asks for and does not get, though it can run without.
pub struct Lacks {
    pub omissions: Vec<String>,
    /// These it may share with many others.
    pub shortfalls: BTreeSet<Shortfall>,
}

/// Finds all that is missing now, so that it costs no model call.
pub fn spec<'a>(
    host: &TaskHost,
    task: &HarborTask,
    worker: Worker,
) -> Result<(TrialSpec<'a>, ImageId, Lacks)> {
    let mut roles = Vec::new();
    for step in &task.steps {
        let script = format!("{}/{SOLUTION_SCRIPT}", step.solution);
        if matches!(worker, Worker::Solution) && !task.folder.has(&script) {
            bail!("it has no {script} for --oracle to run");
        }
        roles.push((MAIN_SERVICE, worker.role_in(step)));
        roles.extend(
            step.hooks
                .iter()
                .map(|hook| (hook.service.as_str(), &hook.role)),
        );
        roles.extend(
            step.separate
                .is_none()
                .then_some((MAIN_SERVICE, &step.verifier)),
        );
    }
    let main = TaskContainers::new(host, task, &task.machine, &roles)?;
    let (mut shortfalls, mut omissions) = (main.shortfalls.clone(), main.omissions.clone());
    let mut spec = TrialSpec::new(host.settings.clone());
    for (number, step) in (1..).zip(&task.steps) {
        let (separate, tester) = match &step.separate {
            None => (None, main.actor(MAIN_SERVICE, &step.verifier)?),
            Some(asked) => {
                let mut own =
                    TaskContainers::new(host, task, asked, &[(MAIN_SERVICE, &step.verifier)])?;
                let tester = own.actor(MAIN_SERVICE, &step.verifier)?;
                shortfalls.append(&mut own.shortfalls);
                omissions.append(&mut own.omissions);
                let separate = SeparateEnvironment {
                    main: own.main,
                    startup: own.startup,
                    is_last: number == task.steps.len(),
                };
                (Some(separate.into()), tester)
            }
        };
        let inside = |name: &String| Subfolder(task.folder.clone(), name.clone());
        let (mut before, mut in_sidecars) = (Vec::new(), Vec::new());
        for Hook {
            service,
            command,
            role,
        } in &step.hooks
        {
            let (act, command) = (Action::ActAs(main.actor(service, role)?), command.clone());
            if service == MAIN_SERVICE {
                before.extend([act, Action::Run(command, role.timeout)]);
            } else {
                in_sidecars.push((
                    service.clone(),
                    vec![act, Action::RunInSidecar(command, role.timeout)],
                ));
            }
        }
        let role = worker.role_in(step);
        let actor = main.actor(MAIN_SERVICE, role)?;
        // An artifact's link is followed with the rights of whoever may have made it.
        if separate.is_some() && !before.is_empty() {
            before.push(Action::ActAs(actor.clone()));
        }
        let mut set_up = set_up(task, step, actor, number == 1);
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
                in_sidecars,
                separate,
                actor: tester,
                tests: step.tests.iter().map(inside).collect(),
                timeout: step.verifier.timeout,
                min_reward: step.min_reward.clone(),
                artifacts: step.artifacts.clone(),
            })),
        });
    }
    let lacking = shortfalls.iter().map(|it| it.describe().to_owned());
    let omissions = Vec::from_iter(task.omissions.iter().cloned().chain(omissions));
    spec.omissions = omissions.iter().cloned().chain(lacking).collect();
    (spec.startup, spec.strategy) = (Some(main.startup), task.strategy);
    spec.settings.container = main.main;
    Ok((
        spec,
        main.image_id,
        Lacks {
            omissions,
            shortfalls,
        },
    ))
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
