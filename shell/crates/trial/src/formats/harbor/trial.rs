//! A task as a trial.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use nexus_environment::{Actor, ContainerSpec, MAIN_SERVICE};
use nexus_grants::Grants;
use nexus_program::Launch;
use nexus_record::RunInput;

use super::container::{Shortfall, TaskContainers, TaskHost};
use super::layout::LOG_FOLDERS;
use super::machine::Role;
use super::manifest::host_variable;
use super::step::{Hook, TaskStep};
use super::task::HarborTask;
use crate::provenance::ImageId;
use crate::record::SOLUTION_SCRIPT;
use crate::spec::{
    Action, Agent, ScriptVerifier, SeparateEnvironment, Step, Subfolder, TrialSpec, Verifier,
};
use crate::verifier_models::{Request, VerifierModels};

const SETUP_SCRIPT: &str = "setup.sh";

/// Who is to do a task.
#[derive(Clone, Copy)]
pub enum Worker<'a> {
    /// The input, but for a step's instruction, of the engine or of this program.
    Agent(&'a RunInput, Option<&'a Launch>),
    Solution,
    Nobody,
}

impl Worker<'_> {
    fn role_in(self, step: &TaskStep) -> &Role {
        match self {
            Self::Solution => &step.oracle,
            Self::Agent(..) | Self::Nobody => &step.agent,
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
    let testers = task
        .steps
        .iter()
        .map(|step| tester(step, &host.settings.grants));
    let (testers, models): (Vec<_>, Vec<_>) = testers.collect::<Result<_>>()?;
    let (mut roles, mut guards_loopback) = (Vec::new(), false);
    for ((step, tester), models) in task.steps.iter().zip(&testers).zip(&models) {
        guards_loopback |= models.is_some() && step.separate.is_none();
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
        roles.extend(step.separate.is_none().then_some((MAIN_SERVICE, tester)));
    }
    let main = TaskContainers::new(host, task, &task.machine, &roles)?;
    let (mut shortfalls, mut omissions) = (main.shortfalls.clone(), main.omissions.clone());
    let mut spec = TrialSpec::new(host.settings.clone());
    for ((number, step), (tester, models)) in (1..).zip(&task.steps).zip(testers.iter().zip(models))
    {
        let (separate, tester) = match &step.separate {
            None => (None, main.actor(MAIN_SERVICE, tester)?),
            Some(asked) => {
                let mut own = TaskContainers::new(host, task, asked, &[(MAIN_SERVICE, tester)])?;
                let tester = own.actor(MAIN_SERVICE, tester)?;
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
        set_up.extend(matches!(worker, Worker::Agent(..)).then_some(Action::ReadProfile));
        spec.steps.push(Step {
            name: step.name.clone(),
            instruction: step.instruction.clone(),
            set_up,
            skills: task.machine.skills.clone(),
            agent: match worker {
                Worker::Agent(input, program) => {
                    let input = RunInput {
                        inputs: vec![step.instruction.clone()],
                        mcp_servers: task.machine.mcp_servers.clone(),
                        ..input.clone()
                    };
                    Agent::given(input, program)
                }
                Worker::Solution => Agent::Solution(inside(&step.solution)),
                Worker::Nobody => Agent::Nobody,
            },
            timeout: role.timeout,
            verifier: Some(Verifier::Script(ScriptVerifier {
                before,
                in_sidecars,
                separate,
                actor: tester,
                models,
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
    spec.settings.container = ContainerSpec {
        guards_loopback,
        ..main.main
    };
    if let Worker::Agent(_, Some(launch)) = worker {
        launch.equip(&mut spec.settings)?;
    }
    Ok((
        spec,
        main.image_id,
        Lacks {
            omissions,
            shortfalls,
        },
    ))
}

/// The tests' role, less the variables that the gateway is to fill, and the models behind those.
fn tester(step: &TaskStep, grants: &Grants) -> Result<(Role, Option<VerifierModels>)> {
    let mut role = step.verifier.clone();
    let asked = role.variables.iter().filter_map(|(name, value)| {
        let (of_host, default) = host_variable(value)?;
        Some(Request {
            name,
            of_host,
            has_default: default.is_some(),
        })
    });
    let models = VerifierModels::for_requests(asked, grants)?;
    role.variables
        .retain(|name, _| !models.as_ref().is_some_and(|it| it.fills(name)));
    Ok((role, models))
}

fn set_up(task: &HarborTask, step: &TaskStep, actor: Actor, is_first: bool) -> Vec<Action> {
    let mut actions = vec![Action::ActAs(actor)];
    actions.extend((is_first && step.separate.is_none()).then_some(Action::RequireBash));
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
