//! One of a task's machines, and the commands that run on it.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_contract::duration;

use super::allotment::Allotment;
use crate::deadline::Deadline;
use crate::effects::commands::Shell;
use crate::folder::Folder;
use crate::grading::{CommandResult, KEPT_OUTPUT_BYTES};
use crate::harbor::{self, HealthCheck, Rewards, Role, Step};
use crate::run::{Keep, Session, Settings};
use crate::sandbox::{Environment, Hidden};
use crate::{scratch, text};

/// How long an entry point gets to start its services, if it never runs the command that it is given.
const TO_ENTER: Duration = Duration::from_secs(2);
/// Harbor keeps the tests' output here, and some tests read it.
const OUTPUT_FILE: &str = "test-stdout.txt";
/// Docker's least interval between health checks is 1 ms too.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

pub struct TaskMachine<'a> {
    /// Before the session, so that it ends first.
    pub environment: Environment,
    pub settings: Settings,
    pub allotment: Allotment<'a>,
    task: &'a Folder,
    _session: Session,
}

impl<'a> TaskMachine<'a> {
    /// It starts nothing.
    pub fn new(settings: &Settings, task: &'a Folder, allotment: Allotment<'a>) -> Result<Self> {
        let settings = Settings {
            policy: Arc::clone(&allotment.policy),
            workspace: None,
            ..settings.clone()
        };
        let session = Session::create(&Keep::No)?;
        let mut environment = session.environment(&settings);
        environment.plan_phases(allotment.first_actor.clone());
        Ok(Self {
            environment,
            settings,
            allotment,
            task,
            _session: session,
        })
    }

    /// Does what Docker and Harbor do before the first command.
    pub fn start(&mut self) -> Result<()> {
        let environment = &mut self.environment;
        environment
            .choose_tier(Deadline::after(Duration::from_secs(60)))?
            .map_err(|cause| anyhow!("cannot start its image: {cause}"))?;
        for path in harbor::LOG_FOLDERS {
            environment
                .share_folder(path.as_ref())
                .with_context(|| format!("cannot create {path}"))?;
        }
        if let entrypoint @ [_, ..] = &self.allotment.image.facts.entrypoint[..] {
            // Harbor gives it a command that idles. Ours first says that its turn has come.
            let entrypoint = shlex::try_join(entrypoint.iter().map(String::as_str))?;
            let idle = "sh -c 'echo >&3; exec sleep infinity 3>&-'";
            let script = format!(
                "read -t {} < <({entrypoint} {idle} 3>&1 >/dev/null 2>&1; echo $?); exit ${{REPLY:-0}}",
                TO_ENTER.as_secs()
            );
            let ran = CommandResult::of(environment, Shell::Bash, &script, TO_ENTER * 10)
                .context("its image's entry point")?;
            ensure!(
                ran.exit_code == Some(0),
                "its image's entry point {}",
                ran.ending()
            );
        }
        if let Some(folder) = &self.allotment.machine.upload {
            self.upload(folder, &self.environment.workdir())?;
        }
        self.allotment
            .machine
            .health_check
            .iter()
            .try_for_each(|check| self.await_health(check))
    }

    pub fn act_as(&mut self, role: &Role) -> Result<()> {
        Ok(self.environment.act_as(self.allotment.actor(role)?)?)
    }

    /// Copies a folder of the task.
    pub fn upload(&mut self, folder: &str, target: &Path) -> Result<()> {
        let source = self
            .task
            .dir(folder)?
            .with_context(|| format!("it has no {folder}/"))?;
        let copied = self
            .environment
            .folder_to_fill(target)
            .and_then(|target| self.environment.copy(&source, &target));
        copied.with_context(|| format!("cannot copy {folder}/ to {}", target.display()))
    }

    /// A task's own time limit, as far as the operator allows.
    pub fn allowed(&self, timeout: Duration) -> Duration {
        timeout.min(self.settings.ceilings.time)
    }

    pub fn run(&mut self, script: &str, timeout: Duration) -> Result<CommandResult> {
        let timeout = self.allowed(timeout);
        CommandResult::of(
            &mut self.environment,
            Shell::Bash,
            &format!("exec 2>&1; {script}"),
            timeout,
        )
    }

    /// Harbor moves these away between steps.
    pub fn clear_logs(&mut self) {
        for path in harbor::LOG_FOLDERS {
            // What the agent has made of them is its own affair.
            drop(
                self.environment
                    .folder_to_fill(path.as_ref())
                    .and_then(|folder| scratch::empty(&folder)),
            );
        }
    }

    pub fn await_health(&mut self, check: &HealthCheck) -> Result<()> {
        let (deadline, mut failures) = (Deadline::after(self.settings.ceilings.time), 0);
        loop {
            let is_starting = deadline.elapsed() < check.start_period_sec.0;
            let result = self.run(
                &check.command,
                check.timeout_sec.0.min(deadline.time_left()),
            )?;
            if result.exit_code == Some(0) {
                return Ok(());
            }
            failures += u32::from(!is_starting);
            let pause = if is_starting {
                check.start_interval_sec
            } else {
                check.interval_sec
            }
            .0;
            if !is_starting && f64::from(failures) >= check.retries.0
                || pause >= deadline.time_left()
            {
                bail!(
                    "its health check never passed: `{}` {}",
                    check.command,
                    result.account()
                );
            }
            // A signal ends the pause, and then the next command.
            let pause = Deadline::after(pause.max(SHORTEST_PAUSE));
            while let Ok(slice) = pause.next_slice() {
                std::thread::sleep(slice);
            }
        }
    }

    /// The inner error says why the tests gave no reward.
    pub fn test(&mut self, step: &Step) -> Result<(CommandResult, Result<Rewards>)> {
        let tests = step
            .tests
            .iter()
            .filter_map(|folder| self.task.dir(folder).transpose());
        let hidden = Hidden {
            tests: &tests.collect::<Result<Vec<_>>>()?,
            results: Some(harbor::RESULTS_FOLDER.as_ref()),
        };
        let results = self
            .environment
            .begin_checks(self.allotment.actor(&step.verifier)?, &hidden)?;
        let results = results.context("the tests have no folder for their results")?;
        let results = Folder::opened(results, harbor::RESULTS_FOLDER.as_ref());
        let script = calling(&format!("/tests/{}", harbor::TEST_SCRIPT));
        let mut ran = self.run(
            &format!(
                "exec >{}/{OUTPUT_FILE} 2>&1; {script}",
                harbor::RESULTS_FOLDER
            ),
            step.verifier.timeout,
        )?;
        let output = both_ends(&results).unwrap_or_default();
        ran.output
            .insert_str(0, &self.settings.policy.secrets().scrub(&output));
        text::shorten(&mut ran.output, KEPT_OUTPUT_BYTES);
        let rewards = match ran.exit_code {
            Some(_) => Rewards::read(&results),
            None => Err(anyhow!(
                "the tests did not end within {}",
                duration::format(self.allowed(step.verifier.timeout))
            )),
        };
        Ok((ran, rewards))
    }
}

/// The command that runs a script as Harbor does. `path` is one of ours, and needs no quoting.
pub fn calling(path: &str) -> String {
    format!("test -x {path} || chmod +x {path}; {path}")
}

/// More than is kept of each, so that a key is cut only after it has been scrubbed.
fn both_ends(results: &Folder) -> Result<String> {
    let mut file = results.file(OUTPUT_FILE, usize::MAX)?;
    let (length, mut bytes) = (KEPT_OUTPUT_BYTES as u64, Vec::new());
    (&file).take(length).read_to_end(&mut bytes)?;
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(length).max(length),
    ))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
