//! Runs a task for real: for each step its set-up, the agent or the solution, and then the tests.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nexus_contract::duration;
use nexus_contract::events::Kind;

use super::allotment::{Allotment, Shortfall};
use super::bears_on_trial;
use super::machine::{TaskMachine, calling};
use super::tape::{StepRecord, Tape};
use crate::cases::agent::Agent;
use crate::cases::grader::Grader;
use crate::cases::report::Trial;
use crate::cases::selection::Case;
use crate::cases::tapes::NewTrial;
use crate::deadline::Deadline;
use crate::failure::{Cause, Failure, Scoring};
use crate::grading::CommandResult;
use crate::harbor::{HarborTask, Rewards, Role, SOLUTION_SCRIPT, Step};
use crate::journal::{FORMAT, Journal};
use crate::provenance::{ImageId, Provenance, Reader};
use crate::run::{self, Placement, Trace};
use crate::task::Task;
use crate::{signals, stderr};

const SOLUTION_PLACE: &str = "/solution";
const SETUP_SCRIPT: &str = "setup.sh";

struct LiveTrial<'a> {
    grader: &'a Grader<'a>,
    case: &'a Case,
    task: &'a HarborTask,
    machine: TaskMachine<'a>,
    trial: &'a mut Trial,
    tape: Tape,
    /// The agent's runs, by step, if they are to be recorded.
    runs: Vec<(usize, Task, Trace)>,
    provenance: Provenance,
}

impl Grader<'_> {
    /// An error means that nothing came of it that is worth recording.
    pub(super) fn run_task(
        &self,
        case: &Case,
        task: &HarborTask,
        trial: &mut Trial,
    ) -> Result<Tape> {
        let by_oracle = matches!(self.agent, Agent::Oracle);
        let files = case.files()?;
        // All of them now, so that what is missing costs no model call.
        let machine = |machine, roles: &[Role]| {
            let allotment = Allotment::new(self, task, files, machine, roles)?;
            TaskMachine::new(self.settings, &task.folder, allotment)
        };
        let (mut roles, mut verifiers) = (Vec::new(), Vec::new());
        for step in &task.steps {
            let script = format!("{}/{SOLUTION_SCRIPT}", step.solution);
            ensure!(
                !by_oracle || task.folder.has(&script),
                "it has no {script} for --oracle to run"
            );
            roles.push(if by_oracle { &step.oracle } else { &step.agent }.clone());
            roles.extend(step.hooks.iter().map(|(_, role)| role.clone()));
            verifiers.push(match &step.separate {
                Some(separate) => Some(machine(
                    &separate.machine,
                    std::slice::from_ref(&step.verifier),
                )?),
                None => {
                    roles.push(step.verifier.clone());
                    None
                }
            });
        }
        let machine = machine(&task.machine, &roles)?;
        let all = verifiers.iter().flatten().chain([&machine]);
        let shortfalls = all
            .flat_map(|machine| machine.allotment.shortfalls.clone())
            .collect();
        let omissions = announce(case, &task.omissions, &shortfalls);
        let tape = Tape {
            format: FORMAT,
            by_oracle,
            strategy: task.strategy,
            planned_steps: task.steps.len(),
            omissions,
            ..Tape::default()
        };
        let image = ImageId {
            path: self
                .command
                .image
                .as_ref()
                .and_then(|image| image.path.clone()),
            digest: Some(machine.allotment.image.facts.digest.clone()),
        };
        let provenance = Provenance {
            config: self
                .agent
                .config()
                .map(|(text, _)| Reader::config(text))
                .transpose()?
                .flatten(),
            files: Some(case.contents()?),
            workspace: None,
            image: Some(image),
            judge: None,
            ..self.command.clone()
        };
        let mut live = LiveTrial {
            grader: self,
            case,
            task,
            machine,
            trial,
            tape,
            runs: Vec::new(),
            provenance,
        };
        live.machine.start().map_err(of_the_set_up)?;
        for (step, verifier) in task.steps.iter().zip(verifiers) {
            if !live.take_step(step, verifier)? {
                break;
            }
        }
        live.record()
    }
}

/// Gives all that the task does not get. What many tasks share is told of once.
fn announce(case: &Case, omissions: &[String], shortfalls: &BTreeSet<Shortfall>) -> Vec<String> {
    static TOLD: Mutex<BTreeSet<Shortfall>> = Mutex::new(BTreeSet::new());
    for omission in omissions {
        stderr::warn(format_args!("{}: {omission}", case.id));
    }
    let mut all = omissions.to_vec();
    for shortfall in shortfalls {
        if TOLD.lock().is_ok_and(|mut told| told.insert(*shortfall)) {
            stderr::warn(format_args!(
                "{}, and perhaps others: {}",
                case.id,
                shortfall.describe()
            ));
        }
        all.push(shortfall.describe().to_owned());
    }
    all
}

impl LiveTrial<'_> {
    /// Says whether the next step is due.
    fn take_step(&mut self, step: &Step, verifier: Option<TaskMachine>) -> Result<bool> {
        let mut record = StepRecord {
            name: step.name.clone(),
            instruction: step.instruction.clone(),
            ..StepRecord::default()
        };
        let is_first = self.tape.steps.is_empty();
        match self.set_up(step, is_first) {
            Ok(()) => {}
            Err(error) if is_first => {
                return Err(of_the_set_up(error).context(format!("step {}", step.name)));
            }
            Err(error) => {
                self.tape.failed_set_up =
                    Some(format!("step {}: {}", step.name, of_the_task(error)?));
                return Ok(false);
            }
        }
        match self.grader.agent.config() {
            Some((config, path)) => self.run_agent(step, config, path, &mut record)?,
            None => {
                self.machine
                    .upload(&step.solution, SOLUTION_PLACE.as_ref())?;
                let script = calling(&format!("{SOLUTION_PLACE}/{SOLUTION_SCRIPT}"));
                record.solution = Some(self.machine.run(&script, step.oracle.timeout)?);
            }
        }
        self.tape.diff = self.machine.environment.readable_changes();
        let rewards = self.verify(step, verifier).and_then(|(tests, rewards)| {
            record.tests = Some(tests);
            rewards
        });
        let goes_on = rewards
            .as_ref()
            .is_ok_and(|rewards| rewards.reaches(&step.min_reward));
        record.rewards = Some(match rewards {
            Ok(rewards) => Ok(rewards),
            Err(error) => Err(of_the_task(error)?),
        });
        self.tape.steps.push(record);
        Ok(goes_on && self.tape.error.is_none())
    }

    fn verify(
        &mut self,
        step: &Step,
        verifier: Option<TaskMachine>,
    ) -> Result<(CommandResult, Result<Rewards>)> {
        for (command, role) in &step.hooks {
            self.machine.act_as(role)?;
            self.machine.run(command, role.timeout)?;
        }
        let (Some(mut verifier), Some(separate)) = (verifier, &step.separate) else {
            return self.machine.test(step);
        };
        verifier
            .start()
            .map_err(of_the_set_up)
            .context("its verifier")?;
        let environment = &mut self.machine.environment;
        for artifact in &separate.artifacts {
            let path = environment.workdir().join(&artifact.path);
            let copied =
                environment.hand_over(&path, &artifact.excluded, &mut verifier.environment);
            copied.with_context(|| format!("cannot copy {} to the verifier", path.display()))?;
        }
        verifier.test(step)
    }

    fn set_up(&mut self, step: &Step, is_first: bool) -> Result<()> {
        self.machine.act_as(if self.tape.by_oracle {
            &step.oracle
        } else {
            &step.agent
        })?;
        if !is_first {
            self.machine.clear_logs();
        }
        if let Some(folder) = &step.workdir_files {
            self.machine
                .upload(folder, &self.machine.environment.workdir())?;
            if self.task.folder.join(folder).has(SETUP_SCRIPT) {
                let ran = self
                    .machine
                    .run(&format!("bash \"$PWD/{SETUP_SCRIPT}\""), Duration::MAX)?;
                ensure!(ran.exit_code == Some(0), "{SETUP_SCRIPT} {}", ran.account());
            }
        }
        step.health_check
            .iter()
            .try_for_each(|check| self.machine.await_health(check))
    }

    fn run_agent(
        &mut self,
        step: &Step,
        config: &str,
        path: Option<&str>,
        record: &mut StepRecord,
    ) -> Result<()> {
        let task = Task {
            config: config.to_owned(),
            config_path: path.map(String::from),
            inputs: vec![step.instruction.clone()],
            overlay: true,
            default_role: self.grader.options.model.clone(),
            mcp_servers: self.task.machine.mcp_servers.clone(),
            label: Some(self.case.id.clone()),
            ..Task::default()
        };
        let machine = &mut self.machine;
        // The operator's limits are for the whole trial, however many steps it has.
        let (spent, mut limits) = (&self.trial.result, self.grader.settings.policy.limits);
        let calls = spent
            .counts
            .get(Kind::LlmRequest.name())
            .copied()
            .unwrap_or_default();
        limits.max_steps = limits.max_steps.saturating_sub(calls);
        limits.max_tokens = limits.max_tokens.map(|max| {
            max.saturating_sub(spent.input_tokens)
                .saturating_sub(spent.output_tokens)
        });
        Arc::make_mut(&mut machine.settings.policy).limits = limits;
        let time = machine.allowed(step.agent.timeout);
        let deadline = Deadline::after(time);
        let placement = Placement::Given(Box::new(machine.environment.take()));
        let completed = run::execute_in(placement, &task, &machine.settings, deadline);
        let failure = completed.response.error;
        let Some(mut trace) = completed.trace else {
            bail!(failure.context("the run did not begin")?);
        };
        machine.environment = trace.release_environment();
        let lines = Journal::read_lines(&trace.session.events)?;
        self.trial.add_run(&step.name, &lines, &lines);
        self.provenance
            .named
            .extend(self.grader.reader.named_in(&lines, &trace));
        if let Some(failure) = failure {
            self.tape.cause = Some(failure.cause);
            match failure.cause {
                // The message would name a flag, which cannot lift a task's own limit.
                Cause::Deadline => {
                    record.stopped = Some(format!("its {} ran out", duration::format(time)))
                }
                cause if cause.is_providers() => self.tape.error = Some(failure.to_string()),
                cause if cause.scoring() == Scoring::Graded => {
                    record.stopped = Some(failure.message)
                }
                // The same config booted for an earlier step, so the agent has broken a server since.
                Cause::Config | Cause::McpOutage if !self.tape.steps.is_empty() => {
                    return Err(Cause::BrokenMachine.error(failure.to_string()));
                }
                _ => bail!(failure),
            }
        }
        if self.grader.tapes.is_some() {
            self.runs.push((self.tape.steps.len(), task, trace));
            record.has_recording = true;
        }
        Ok(())
    }

    fn record(mut self) -> Result<Tape> {
        ensure!(signals::caught().is_none(), "it was not finished");
        self.trial.result.provenance = Some(self.provenance.condensed());
        if self.grader.tapes.is_some() {
            let files = self.provenance.files.as_ref();
            let files =
                files.map(|files| files.filtered(|path| bears_on_trial(path, self.tape.by_oracle)));
            let provenance = Provenance {
                files,
                ..self.provenance.clone()
            };
            self.tape.provenance =
                Some(provenance.storable(&self.grader.settings.policy.secrets()));
        }
        let write = |folder: &Path| {
            for (index, task, trace) in &self.runs {
                let name = Tape::folder_of_step(*index);
                trace.write_bundle(task, &name, &folder.join(&name))?;
            }
            self.tape.store(folder)
        };
        self.grader.record(&NewTrial {
            case: self.case,
            epoch: self.trial.result.epoch,
            provenance: &self.provenance,
            is_left_out: self.tape.error.is_some(),
            write: &write,
        });
        Ok(self.tape)
    }
}

/// Once an agent has had the machine, what goes wrong on it may be the agent's doing, and so is part
/// of the trial. Only what is known to be no such thing is passed on.
fn of_the_task(error: anyhow::Error) -> Result<String> {
    if Cause::of(&error).is_some_and(Cause::is_left_out) {
        return Err(error);
    }
    // An agent can fill its machine's disk, but cannot use up the rest of what the shell has.
    if let Some(cause) = error.root_cause().downcast_ref::<io::Error>()
        && !matches!(
            cause.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
        )
    {
        Failure::check_host(&error, cause)?;
    }
    Ok(format!("{error:#}"))
}

/// What goes wrong on a machine that no agent has had is none of an agent's doing.
fn of_the_set_up(error: anyhow::Error) -> anyhow::Error {
    let cause = Cause::of(&error).filter(|cause| cause.is_left_out());
    cause.unwrap_or(Cause::Setup).error(format!("{error:#}"))
}
