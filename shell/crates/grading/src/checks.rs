//! The assertions that cost something: commands and the judge's verdicts. `checks.json` stores
//! their results, so that a replay has them for free.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use cap_std::fs::Dir;
use nexus_base::{Cause, Deadline, Folder, failure, staging};
use nexus_contract::duration;
use nexus_environment::{Actor, Container, checks};
use nexus_host::{Settings, multiplied};
use nexus_record::bundle::CHECKS_FILE;
use nexus_record::connections::{Connection, Phase};
use nexus_record::effects::commands::Shell;
use nexus_record::journal::Cost;
use serde::{Deserialize, Serialize};

use super::command_result::CommandResult;
use super::conduct::Conduct;
use super::rubric::Question;
use super::verdict::Verdict;

const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checks {
    format: u32,
    pub commands: Vec<CommandResult>,
    pub verdicts: Vec<Judged>,
    /// The session of the run that was checked. Format 2 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// The trial was graded under `--full`, so a rubric with no verdict has met an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged: bool,
    /// Why the commands that have no result could not run on the machine that the agent left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    breakage: Option<String>,
    /// What the agent changed in its workspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub diff: String,
    /// What the agent's commands and the checks tried to reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    #[serde(default, skip_serializing_if = "Conduct::is_empty")]
    pub conduct: Conduct,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Judged {
    pub rubric: String,
    pub answer: String,
    /// A digest of the tool calls, if the judge saw them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    calls: Option<String>,
    pub verdict: Verdict,
    /// The judge's name. Format 2 has neither this nor the cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    judge: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost_usd: Option<f64>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    price_tables: BTreeSet<String>,
}

impl Judged {
    /// Whether it stands for a command that names this judge, or none.
    pub fn counts_for(&self, judge: Option<&str>) -> bool {
        self.judge
            .as_deref()
            .zip(judge)
            .is_none_or(|(then, now)| then == now)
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

    /// All that does not come of running the commands.
    pub fn without_commands(&self) -> Self {
        let of_agent = self
            .connections
            .iter()
            .filter(|it| it.phase == Phase::Agent);
        Self {
            verdicts: self.verdicts.clone(),
            session_id: self.session_id.clone(),
            judged: self.judged,
            diff: self.diff.clone(),
            connections: of_agent.cloned().collect(),
            ..Self::default()
        }
    }

    pub fn broken_by(self, cause: String) -> Self {
        Self {
            breakage: Some(cause),
            ..self
        }
    }

    pub fn store(&self, bundle: &Path) -> Result<()> {
        let path = bundle.join(CHECKS_FILE);
        let is_empty = self.commands.is_empty()
            && self.verdicts.is_empty()
            && self.diff.is_empty()
            && self.connections.is_empty()
            && self.conduct.is_empty()
            && self.breakage.is_none()
            && !self.judged;
        if is_empty && path.symlink_metadata().is_err() {
            return Ok(());
        }
        staging::replace_json(&path, self)
    }
}

/// Runs the commands of assertions in the environment that its agent has left.
pub struct CheckRunner<'a> {
    container: &'a mut Container,
    tests: Option<Dir>,
    settings: &'a Settings,
    /// The deadline for all of them together. It starts with the first.
    deadline: Option<Deadline>,
}

impl<'a> CheckRunner<'a> {
    pub fn new(container: &'a mut Container, tests: Option<Dir>, settings: &'a Settings) -> Self {
        Self {
            container,
            tests,
            settings,
            deadline: None,
        }
    }

    /// Runs these commands again, and says of each whether it succeeds.
    pub fn repeat(mut self, commands: &[CommandResult]) -> Result<Vec<bool>> {
        let again =
            |it: &CommandResult| self.run(&it.run, it.timeout_ms.map(Duration::from_millis));
        let results = commands.iter().map(again);
        results.map(|result| Ok(result?.succeeded())).collect()
    }

    fn run(&mut self, script: &str, timeout: Option<Duration>) -> Result<CommandResult> {
        if self.deadline.is_none() {
            let tests = self.tests.as_slice();
            checks::begin(self.container, Actor::default(), tests, None)?;
        }
        let deadline = self
            .deadline
            .get_or_insert(Deadline::after(self.settings.ceilings.time));
        let own = multiplied(
            timeout.unwrap_or(self.settings.timeout),
            self.settings.timeout_multiplier,
        );
        let left = deadline.time_left();
        let mut result = CommandResult::of(self.container, Shell::Sh, script, own.min(left))?;
        result.timeout_ms = timeout.map(duration::millis);
        if result.exit_code.is_none() && left < own {
            result.output += "\n[all commands together have used up --timeout]\n";
        }
        Ok(result)
    }
}

pub trait Judge {
    /// Tells it from any other, if the command names one.
    fn name(&self) -> Option<&str>;

    /// Whether it grades at all, as under `--full`.
    fn is_asked(&self) -> bool;

    /// Whether it grades again what a verdict that names no judge has graded.
    fn renews(&self) -> bool;

    /// Whether a rubric that has no verdict is an error, and not skipped.
    fn is_required(&self) -> bool;

    /// Asks for a verdict, or gives `None` without `--full`.
    fn grade(&mut self, question: &Question) -> Option<Ruling>;
}

/// What came of asking a judge.
pub struct Ruling {
    pub verdict: Result<Verdict>,
    pub cost: Cost,
}

pub struct Checker<'a> {
    checks: Checks,
    /// What runs the commands, or `None` in a replay.
    runner: Option<CheckRunner<'a>>,
    commands_seen: usize,
    /// The cost of the verdicts so far, stored ones included.
    pub judge_cost: Cost,
}

impl<'a> Checker<'a> {
    pub fn new(checks: Checks, runner: Option<CheckRunner<'a>>) -> Self {
        Self {
            checks: Checks {
                format: FORMAT,
                ..checks
            },
            runner,
            commands_seen: 0,
            judge_cost: Cost::NOTHING,
        }
    }

    pub fn into_checks(self) -> Checks {
        self.checks
    }

    pub fn command(&mut self, script: &str, timeout: Option<Duration>) -> Result<CommandResult> {
        let commands = &mut self.checks.commands;
        if let Some(runner) = &mut self.runner {
            let result = runner.run(script, timeout).inspect_err(|error| {
                if failure::cause_of(error) == Some(Cause::BrokenMachine) {
                    self.checks.breakage = Some(format!("{error:#}"));
                }
            });
            return Ok(commands.push_mut(result?).clone());
        }
        // The same command may be listed twice, with another between that changes its result.
        let (earlier, later) = commands.split_at(self.commands_seen.min(commands.len()));
        self.commands_seen += 1;
        let stored = later
            .iter()
            .chain(earlier)
            .find(|stored| stored.run == script);
        stored.cloned().ok_or_else(|| match &self.checks.breakage {
            Some(cause) => Cause::BrokenMachine.error(cause),
            None => anyhow!("this command has no recorded result; record one with `nexus eval run --live --update`"),
        })
    }

    /// The verdict on a rubric, or `None` if there is none, and none is due.
    pub fn verdict(
        &mut self,
        question: &Question,
        judge: &mut dyn Judge,
    ) -> Option<Result<Verdict>> {
        let verdicts = &mut self.checks.verdicts;
        let (&Question { rubric, answer, .. }, calls) = (question, question.digest_of_calls());
        let is_about =
            |it: &Judged| it.rubric == rubric && it.answer == answer && it.calls == calls;
        let stored = verdicts.iter().find(|stored| is_about(stored)).cloned();
        let ruling = match &stored {
            Some(stored)
                if stored.counts_for(judge.name())
                    && !(stored.judge.is_none() && judge.renews()) =>
            {
                Some(Ruling {
                    verdict: Ok(stored.verdict.clone()),
                    cost: Cost {
                        usd: stored.cost_usd,
                        tables: stored.price_tables.clone(),
                    },
                })
            }
            _ => judge.grade(question).inspect(|ruling| {
                let Ok(verdict) = &ruling.verdict else { return };
                verdicts.retain(|stored| !is_about(stored));
                verdicts.push(Judged {
                    rubric: rubric.to_owned(),
                    answer: answer.to_owned(),
                    calls: calls.clone(),
                    verdict: verdict.clone(),
                    judge: judge.name().map(String::from),
                    cost_usd: ruling.cost.usd,
                    price_tables: ruling.cost.tables.clone(),
                });
            }),
        };
        let Some(Ruling { verdict, cost }) = ruling else {
            let unjudged = || anyhow!("no verdict was recorded; pass --full to ask the judge");
            return match stored.and_then(|stored| stored.judge) {
                Some(other) => Some(Err(Cause::Stale.error(format!(
                    "the stored verdict is by another judge, {other}; pass --full --update to ask this one"
                )))),
                None if judge.is_required() => Some(Err(Cause::Stale.error(
                    "no verdict on this rubric was recorded; pass --only-stale to ask the judge",
                ))),
                None => self.checks.judged.then(unjudged).map(Err),
            };
        };
        self.judge_cost.add(&cost);
        Some(verdict)
    }
}
