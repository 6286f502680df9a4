//! Does to a container what a trial's own set-up asks for.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Deadline, text};
use nexus_container::protocol::BASH_PATHS;
use nexus_environment::{Container, Environment, commands};
use nexus_grading::CommandResult;
use nexus_host::Settings;
use nexus_record::effects::commands::Shell;

use crate::health_check::HealthCheck;
use crate::spec::{Action, Startup, Subfolder};
use crate::{profile, services};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The least interval between health checks, as in Docker.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

pub struct Performer<'a> {
    pub container: &'a mut Container,
    pub settings: &'a Settings,
    /// How each command failed that is allowed to.
    pub failures: Vec<String>,
}

impl Startup {
    /// Does what Docker and Harbor do before the first command.
    pub fn perform(&self, environment: &mut Environment, settings: &Settings) -> Result<()> {
        self.create(environment)?;
        self.start_programs(environment, settings)?;
        Performer::new(&mut environment.main, settings).perform(&self.actions)
    }

    /// Makes the containers, in which nothing runs yet.
    pub fn create(&self, environment: &mut Environment) -> Result<()> {
        let started = environment.start(Deadline::after(START_TIMEOUT))?;
        started.map_err(|cause| anyhow!("cannot start its image: {cause}"))?;
        for path in self.shared_folders {
            let shared = environment.main.share_folder(path.as_ref());
            shared.with_context(|| format!("cannot create {path}"))?;
        }
        Ok(())
    }

    pub fn start_programs(&self, environment: &mut Environment, settings: &Settings) -> Result<()> {
        let time = settings.allowed(self.timeout.max(START_TIMEOUT));
        services::start(&self.programs, environment, Deadline::after(time))
    }
}

impl<'a> Performer<'a> {
    pub fn new(container: &'a mut Container, settings: &'a Settings) -> Self {
        Self {
            container,
            settings,
            failures: Vec::new(),
        }
    }

    pub fn perform<'b>(&mut self, actions: impl IntoIterator<Item = &'b Action>) -> Result<()> {
        for action in actions {
            match action {
                Action::ActAs(actor) => self.container.act_as(actor.clone())?,
                // What the agent has made of it is its own affair.
                Action::EmptyFolder(path) => drop(self.container.empty_folder(path.as_ref())),
                Action::RequireBash => ensure!(
                    BASH_PATHS.iter().any(|it| self.container.has(it.as_ref())),
                    "its image has no /bin/bash, which a task's tests need; add bash to it"
                ),
                Action::ReadProfile => profile::read(self.container)?,
                Action::Upload(folder) => self.upload(folder, &self.container.workdir())?,
                Action::RunScript(name) => {
                    let ran = self.run(&format!("bash \"$PWD/{name}\""), Duration::MAX)?;
                    ensure!(ran.succeeded(), "{name} {}", ran.account());
                }
                Action::Run(command, timeout) => {
                    let ran = self.run(command, *timeout)?;
                    self.note(command, &ran);
                }
                Action::RunInSidecar(script, timeout) => {
                    let words = ["sh", "-c", script].map(String::from);
                    let command =
                        commands::of_words(self.container, &words, &self.container.workdir());
                    let timeout = self.settings.allowed(*timeout);
                    let ran = CommandResult::of_command(self.container, command, timeout)?;
                    self.note(script, &ran);
                }
                Action::AwaitHealth(check) => self.await_health(check)?,
            }
        }
        Ok(())
    }

    fn note(&mut self, command: &str, ran: &CommandResult) {
        if !ran.succeeded() {
            self.failures
                .push(format!("`{}` {}", text::clip(command), ran.account()));
        }
    }

    pub fn upload(&mut self, folder @ Subfolder(_, name): &Subfolder, target: &Path) -> Result<()> {
        let source = folder
            .open()?
            .with_context(|| format!("it has no {name}/"))?;
        let folder = self.container.folder_to_fill(target);
        let copied = folder.and_then(|folder| self.container.copy(&source, &folder));
        copied.with_context(|| format!("cannot copy {name}/ to {}", target.display()))
    }

    pub fn run(&mut self, script: &str, timeout: Duration) -> Result<CommandResult> {
        let script = format!("exec 2>&1; {script}");
        let timeout = self.settings.allowed(timeout);
        CommandResult::of(self.container, Shell::Bash, &script, timeout)
    }

    fn await_health(&mut self, check: &HealthCheck) -> Result<()> {
        let (deadline, mut failures) = (Deadline::after(self.settings.ceilings.time), 0);
        loop {
            let is_starting = deadline.elapsed() < check.start_period_sec.0;
            let timeout = check.timeout_sec.0.min(deadline.time_left());
            let result = self.run(&check.command, timeout)?;
            let pause = match (result.exit_code, is_starting) {
                (Some(0), _) => return Ok(()),
                (_, true) => check.start_interval_sec.0,
                (_, false) => check.interval_sec.0,
            };
            failures += u32::from(!is_starting);
            let is_given_up = !is_starting && f64::from(failures) >= check.retries.0;
            if is_given_up || pause >= deadline.time_left() {
                let (command, account) = (&check.command, result.account());
                bail!("its health check never passed: `{command}` {account}");
            }
            // A signal ends the pause, and then the next command.
            let pause = Deadline::after(pause.max(SHORTEST_PAUSE));
            while let Ok(slice) = pause.next_slice() {
                std::thread::sleep(slice);
            }
        }
    }
}

/// The command that runs a script as Harbor does. `path` is one of ours, and needs no quoting.
pub fn calling(path: &str) -> String {
    format!("test -x {path} || chmod +x {path}; {path}")
}
