//! The assertions that cost something: commands and the judge's verdicts. `checks.json` stores
//! their results, so that a replay has them for free.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::judge::Judge;
use super::report::{Printout, Trial};
use super::verdict::Verdict;
use crate::bundle::{self, CHECKS_FILE};
use crate::deadline::Deadline;
use crate::effects::commands::{CommandOutput, CommandStatus, Shell};
use crate::folder::Folder;
use crate::run::Settings;
use crate::sandbox::{self, Actor, Environment, Hidden};
use crate::text;

const FORMAT: u32 = 1;
const KEPT_OUTPUT_BYTES: usize = 32 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Checks {
    format: u32,
    commands: Vec<CommandResult>,
    verdicts: Vec<Judged>,
    /// What the agent changed in its workspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    diff: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CommandResult {
    pub run: String,
    /// `None` if it timed out.
    pub exit_code: Option<i32>,
    /// Both ends of its stdout and stderr.
    pub output: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Judged {
    rubric: String,
    answer: String,
    verdict: Verdict,
}

impl CommandResult {
    /// An error means that it could not be run.
    pub fn of(
        environment: &mut Environment,
        shell: Shell,
        script: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let CommandOutput {
            stdout,
            stderr,
            status,
            ..
        } = sandbox::run_command(environment, shell, script, timeout)?;
        let mut output = stdout + &stderr;
        let exit_code = match status {
            CommandStatus::Exited(code) => Some(code),
            CommandStatus::TimedOut => None,
            CommandStatus::NotStarted(cause) => bail!(cause),
            CommandStatus::OverQuota(quota) => {
                output.extend(["\nthe command passed ", &quota]);
                Some(128 + libc::SIGKILL)
            }
        };
        text::shorten(&mut output, KEPT_OUTPUT_BYTES);
        Ok(Self {
            run: script.to_owned(),
            exit_code,
            output,
        })
    }

    pub fn ending(&self) -> String {
        self.exit_code
            .map_or("timed out".to_owned(), |code| format!("exited {code}"))
    }

    /// A clause to add to a complaint, if it printed anything.
    pub fn last_words(&self) -> Option<String> {
        let line = self.output.trim_end().lines().last()?;
        Some(format!("it last printed {:?}", text::clip(line)))
    }

    pub fn printout(&self, name: &str) -> Printout {
        Printout {
            title: format!("{name} {}", self.ending()),
            text: self.output.clone(),
        }
    }
}

impl Checks {
    pub fn load(bundle: &Folder) -> Result<Self> {
        if !bundle.has(CHECKS_FILE) {
            return Ok(Self::default());
        }
        let checks: Self = bundle.json(CHECKS_FILE)?;
        ensure!(
            checks.format <= FORMAT,
            "a newer nexus wrote {}; upgrade nexus",
            bundle.path().join(CHECKS_FILE).display()
        );
        Ok(checks)
    }

    pub fn store(&self, bundle: &Path) -> Result<()> {
        let path = bundle.join(CHECKS_FILE);
        let is_empty = self.commands.is_empty() && self.verdicts.is_empty() && self.diff.is_empty();
        if is_empty && path.symlink_metadata().is_err() {
            return Ok(());
        }
        bundle::replace_json(&path, self)
    }

    pub fn show_in(&self, trial: &mut Trial) {
        let printout = |command: &CommandResult| command.printout(&text::clip(&command.run));
        trial.printouts.extend(self.commands.iter().map(printout));
        trial.diff.clone_from(&self.diff);
    }

    /// For where there are no assertions to show them with.
    pub fn verdicts(&self) -> impl Iterator<Item = Printout> {
        self.verdicts.iter().map(
            |Judged {
                 rubric, verdict, ..
             }| Printout {
                title: format!(
                    "The judge says {} to: {rubric}",
                    if verdict.pass { "yes" } else { "no" }
                ),
                text: verdict.reason.clone(),
            },
        )
    }
}

/// Runs a case's commands in the environment that its agent has left.
pub struct Examination<'a> {
    environment: &'a mut Environment,
    tests: Option<Dir>,
    settings: &'a Settings,
    /// For all of them together. It starts with the first.
    deadline: Option<Deadline>,
}

impl<'a> Examination<'a> {
    pub fn new(
        environment: &'a mut Environment,
        tests: Option<Dir>,
        settings: &'a Settings,
    ) -> Self {
        Self {
            environment,
            tests,
            settings,
            deadline: None,
        }
    }

    fn run(&mut self, script: &str, timeout: Option<Duration>) -> Result<CommandResult> {
        if self.deadline.is_none() {
            let hidden = Hidden {
                tests: self.tests.as_slice(),
                results: None,
            };
            self.environment.begin_checks(Actor::default(), &hidden)?;
        }
        let deadline = self
            .deadline
            .get_or_insert(Deadline::after(self.settings.ceilings.time));
        let timeout = timeout
            .unwrap_or(self.settings.timeout)
            .min(deadline.time_left());
        CommandResult::of(self.environment, Shell::Sh, script, timeout)
    }
}

pub struct Checker<'a> {
    checks: Checks,
    /// `None` in a replay.
    examination: Option<Examination<'a>>,
    /// `None` without `--full`.
    judge: Option<Judge<'a>>,
    commands_seen: usize,
}

impl<'a> Checker<'a> {
    pub fn new(
        mut checks: Checks,
        mut examination: Option<Examination<'a>>,
        judge: Option<Judge<'a>>,
    ) -> Self {
        if let Some(examination) = &mut examination {
            checks.diff = examination.environment.changes();
        }
        Self {
            checks: Checks {
                format: FORMAT,
                ..checks
            },
            examination,
            judge,
            commands_seen: 0,
        }
    }

    pub fn into_checks(self) -> Checks {
        self.checks
    }

    pub fn command(&mut self, script: &str, timeout: Option<Duration>) -> Result<CommandResult> {
        let commands = &mut self.checks.commands;
        if let Some(examination) = &mut self.examination {
            return Ok(commands.push_mut(examination.run(script, timeout)?).clone());
        }
        // The same command may be listed twice, with another between that changes its result.
        let (earlier, later) = commands.split_at(self.commands_seen.min(commands.len()));
        self.commands_seen += 1;
        let stored = later
            .iter()
            .chain(earlier)
            .find(|stored| stored.run == script);
        stored
            .cloned()
            .context("this command has no recorded result; record one with `run --live --update`")
    }

    /// `None` without `--full`.
    pub fn verdict(&mut self, rubric: &str, answer: &str) -> Option<Result<Verdict>> {
        let judge = self.judge.as_mut()?;
        if let Some(stored) = self
            .checks
            .verdicts
            .iter()
            .find(|stored| stored.rubric == rubric && stored.answer == answer)
        {
            return Some(Ok(stored.verdict.clone()));
        }
        Some(judge.grade(rubric, answer).inspect(|verdict| {
            self.checks.verdicts.push(Judged {
                rubric: rubric.to_owned(),
                answer: answer.to_owned(),
                verdict: verdict.clone(),
            });
        }))
    }
}
