//! Does to a container what a trial's own set-up asks for.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::Deadline;
use nexus_container::protocol::LOG_FILE;
use nexus_environment::Container;
use nexus_host::Settings;
use nexus_record::effects::commands::Shell;

use crate::grading::CommandResult;
use crate::health_check::HealthCheck;
use crate::profile;
use crate::spec::{Action, Subfolder};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long an entry point gets to start its services, if it never runs the command that it is given.
const TO_ENTER: Duration = Duration::from_secs(2);
/// The least interval between health checks, as in Docker.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

pub struct Performer<'a> {
    pub container: &'a mut Container,
    pub settings: &'a Settings,
}

impl<'a> Performer<'a> {
    pub fn new(container: &'a mut Container, settings: &'a Settings) -> Self {
        Self {
            container,
            settings,
        }
    }

    /// Starts the container, and then does these.
    pub fn start(&mut self, startup: &[Action]) -> Result<()> {
        let tier = self.container.start(Deadline::after(START_TIMEOUT))?;
        tier.map_err(|cause| anyhow!("cannot start its image: {cause}"))?;
        self.perform(startup)
    }

    pub fn perform(&mut self, actions: &[Action]) -> Result<()> {
        for action in actions {
            match action {
                Action::ActAs(actor) => self.container.act_as(actor.clone())?,
                Action::ShareFolder(path) => {
                    let shared = self.container.share_folder(path.as_ref());
                    shared.with_context(|| format!("cannot create {path}"))?;
                }
                // What the agent has made of it is its own affair.
                Action::EmptyFolder(path) => drop(self.container.empty_folder(path.as_ref())),
                Action::StartImage => self.start_image()?,
                Action::ReadProfile => profile::read(self.container)?,
                Action::Upload(folder) => self.upload(folder, &self.container.workdir())?,
                Action::RunScript(name) => {
                    let ran = self.run(&format!("bash \"$PWD/{name}\""), Duration::MAX)?;
                    ensure!(ran.exit_code == Some(0), "{name} {}", ran.account());
                }
                Action::Run(command, timeout) => drop(self.run(command, *timeout)?),
                Action::AwaitHealth(check) => self.await_health(check, "")?,
            }
        }
        Ok(())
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

    /// Both run in the image's own working folder, whatever the task's is.
    fn start_image(&mut self) -> Result<()> {
        let Some(image) = self.container.spec().image.clone() else {
            return Ok(());
        };
        let check = image
            .facts
            .health_test
            .as_ref()
            .and_then(HealthCheck::of_image);
        if image.facts.entrypoint.is_empty() && check.is_none() {
            return Ok(());
        }
        let folder = image.facts.workdir.as_deref().unwrap_or("/".as_ref());
        self.container
            .folder_to_fill(folder)
            .context("cannot create its image's working folder")?;
        let prelude = format!(
            "cd {} || exit; ",
            shlex::try_quote(&folder.to_string_lossy())?
        );
        if !image.facts.entrypoint.is_empty() {
            self.enter(&image.facts.entrypoint, &prelude)?;
        }
        check.map_or(Ok(()), |check| self.await_health(&check, &prelude))
    }

    fn enter(&mut self, entrypoint: &[String], prelude: &str) -> Result<()> {
        // Harbor gives it a command that idles. Ours first says that its turn has come.
        let entrypoint = shlex::try_join(entrypoint.iter().map(String::as_str))?;
        let idle = "sh -c 'echo >&3; exec sleep infinity 3>&-'";
        let script = format!(
            "{prelude}read -t {} < <({entrypoint} {idle} 3>&1 >{LOG_FILE} 2>&1; echo $?); exit ${{REPLY:-0}}",
            TO_ENTER.as_secs()
        );
        let mut ran = CommandResult::of(self.container, Shell::Bash, &script, TO_ENTER * 10)
            .context("its image's entry point")?;
        if ran.exit_code != Some(0) {
            ran.output += &self.container.log();
            bail!("its image's entry point {}", ran.account());
        }
        Ok(())
    }

    /// `prelude` is run before the check's own command.
    fn await_health(&mut self, check: &HealthCheck, prelude: &str) -> Result<()> {
        let (deadline, mut failures) = (Deadline::after(self.settings.ceilings.time), 0);
        loop {
            let is_starting = deadline.elapsed() < check.start_period_sec.0;
            let timeout = check.timeout_sec.0.min(deadline.time_left());
            let result = self.run(&format!("{prelude}{}", check.command), timeout)?;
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
