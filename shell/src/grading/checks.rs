//! The assertions that cost something: commands and the judge's verdicts. `checks.json` stores
//! their results, so that a replay has them for free.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::command_result::CommandResult;
use super::verdict::Verdict;
use crate::bundle::{self, CHECKS_FILE};
use crate::deadline::Deadline;
use crate::effects::commands::Shell;
use crate::folder::Folder;
use crate::run::Settings;
use crate::sandbox::{Actor, Environment, Hidden};

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Checks {
    format: u32,
    pub commands: Vec<CommandResult>,
    pub verdicts: Vec<Judged>,
    /// The trial was graded under `--full`, so a rubric with no verdict has met an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged: bool,
    /// What the agent changed in its workspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Judged {
    pub rubric: String,
    answer: String,
    pub verdict: Verdict,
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
        let is_empty = self.commands.is_empty()
            && self.verdicts.is_empty()
            && self.diff.is_empty()
            && !self.judged;
        if is_empty && path.symlink_metadata().is_err() {
            return Ok(());
        }
        bundle::replace_json(&path, self)
    }
}

/// Runs the commands of assertions in the environment that its agent has left.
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
        let (own, left) = (
            timeout.unwrap_or(self.settings.timeout),
            deadline.time_left(),
        );
        let mut result = CommandResult::of(self.environment, Shell::Sh, script, own.min(left))?;
        if result.exit_code.is_none() && left < own {
            result.output += "\n[all commands together have used up --timeout]\n";
        }
        Ok(result)
    }
}

/// Gives its verdict on a rubric and an answer.
type Judge<'a> = &'a mut dyn FnMut(&str, &str) -> Result<Verdict>;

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
        checks: Checks,
        examination: Option<Examination<'a>>,
        judge: Option<Judge<'a>>,
    ) -> Self {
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
        stored.cloned().context(
            "this command has no recorded result; record one with `nexus eval run --live --update`",
        )
    }

    /// `None` if verdicts do not count.
    pub fn verdict(&mut self, rubric: &str, answer: &str) -> Option<Result<Verdict>> {
        if self.judge.is_none() && !self.checks.judged {
            return None;
        }
        if let Some(stored) = self
            .checks
            .verdicts
            .iter()
            .find(|stored| stored.rubric == rubric && stored.answer == answer)
        {
            return Some(Ok(stored.verdict.clone()));
        }
        let Some(judge) = &mut self.judge else {
            return Some(Err(anyhow!(
                "no verdict was recorded; pass --full to ask the judge"
            )));
        };
        Some(judge(rubric, answer).inspect(|verdict| {
            self.checks.verdicts.push(Judged {
                rubric: rubric.to_owned(),
                answer: answer.to_owned(),
                verdict: verdict.clone(),
            });
        }))
    }
}
