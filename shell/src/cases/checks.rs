//! The assertions that cost something: commands and the judge's verdicts. `checks.json` stores
//! their results, so that a replay has them for free.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::judge::{Judge, JudgeVerdict};
use crate::effects::commands::CommandStatus;
use crate::run::Settings;
use crate::sandbox::Environment;
use crate::{sandbox, text};

const FORMAT: u32 = 1;
const KEPT_OUTPUT_BYTES: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub struct Checks {
    format: u32,
    commands: Vec<CommandResult>,
    verdicts: Vec<Judged>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CommandResult {
    run: String,
    /// `None` if it timed out.
    pub exit_code: Option<i32>,
    /// The end of its stdout and stderr.
    pub output: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Judged {
    rubric: String,
    answer: String,
    verdict: JudgeVerdict,
}

impl Checks {
    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let checks: Self = serde_json::from_str(&text::read_file(path)?)
            .with_context(|| path.display().to_string())?;
        ensure!(
            checks.format <= FORMAT,
            "a newer nexus wrote {}; upgrade nexus",
            path.display()
        );
        Ok(checks)
    }

    pub fn store(self, path: &Path) -> Result<()> {
        if self.commands.is_empty() && self.verdicts.is_empty() && !path.exists() {
            return Ok(());
        }
        let staged = path.with_added_extension(std::process::id().to_string());
        std::fs::write(
            &staged,
            serde_json::to_string_pretty(&Self {
                format: FORMAT,
                ..self
            })? + "\n",
        )
        .and_then(|()| std::fs::rename(&staged, path))
        .with_context(|| format!("cannot write {}", path.display()))
    }
}

pub struct Checker<'a> {
    checks: Checks,
    /// `None` in a replay.
    environment: Option<&'a mut Environment>,
    settings: &'a Settings,
    /// `None` without `--full`.
    judge: Option<Judge<'a>>,
    commands_seen: usize,
}

impl<'a> Checker<'a> {
    pub fn new(
        checks: Checks,
        environment: Option<&'a mut Environment>,
        settings: &'a Settings,
        judge: Option<Judge<'a>>,
    ) -> Self {
        Self {
            checks,
            environment,
            settings,
            judge,
            commands_seen: 0,
        }
    }

    pub fn into_checks(self) -> Checks {
        self.checks
    }

    pub fn command(&mut self, script: &str, timeout: Option<Duration>) -> Result<CommandResult> {
        let Some(environment) = &mut self.environment else {
            // The same command may be listed twice, with another between that changes its result.
            let (earlier, later) = self
                .checks
                .commands
                .split_at(self.commands_seen.min(self.checks.commands.len()));
            self.commands_seen += 1;
            let stored = later
                .iter()
                .chain(earlier)
                .find(|stored| stored.run == script)
                .cloned();
            return stored.context(
                "this command has no recorded result; record one with `run --live --update`",
            );
        };
        let timeout = timeout.unwrap_or(self.settings.timeout);
        let mut ran = sandbox::run_command(
            environment,
            crate::effects::commands::Shell::Sh,
            script,
            timeout,
        )?;
        let exit_code = match ran.status {
            CommandStatus::Exited(code) => Some(code),
            CommandStatus::TimedOut => None,
            CommandStatus::NotStarted(cause) => bail!(cause),
            CommandStatus::OverQuota(quota) => {
                ran.stderr.extend(["\nthe command passed ", &quota]);
                Some(128 + libc::SIGKILL)
            }
        };
        let output = ran.stdout + &ran.stderr;
        let output = output
            [output.ceil_char_boundary(output.len().saturating_sub(KEPT_OUTPUT_BYTES))..]
            .to_owned();
        Ok(self
            .checks
            .commands
            .push_mut(CommandResult {
                run: script.to_owned(),
                exit_code,
                output,
            })
            .clone())
    }

    /// `None` without `--full`.
    pub fn verdict(&mut self, rubric: &str, answer: &str) -> Option<Result<JudgeVerdict>> {
        let judge = self.judge.as_ref()?;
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
