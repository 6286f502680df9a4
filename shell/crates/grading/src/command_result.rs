//! What came of a check, or of one of a task's own commands.

use std::time::Duration;

use anyhow::Result;
use nexus_base::{Cause, text};
use nexus_container::protocol::Command;
use nexus_environment::{Container, commands};
use nexus_record::effects::commands::{CommandOutput, CommandStatus, Shell};
use serde::{Deserialize, Serialize};

pub const KEPT_OUTPUT_BYTES: usize = 32 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct CommandResult {
    pub run: String,
    /// Its status, or `None` if it timed out.
    pub exit_code: Option<i32>,
    /// Both ends of its stdout and stderr.
    pub output: String,
    /// All of those, until they are in the trial's folder.
    #[serde(skip)]
    pub whole_output: String,
    /// A check's own time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

impl CommandResult {
    /// Runs a command. An error means that it could not be run.
    pub fn of(
        container: &mut Container,
        shell: Shell,
        script: &str,
        timeout: Duration,
    ) -> Result<Self> {
        Self::from_output(script, commands::run(container, shell, script, timeout)?)
    }

    /// Runs a program. One that cannot be run fails as it would in a shell.
    pub fn of_command(
        container: &mut Container,
        command: Command,
        timeout: Duration,
    ) -> Result<Self> {
        let mut output = commands::run_command(container, command, timeout)?;
        if let CommandStatus::NotStarted(cause) = output.status {
            (output.stderr, output.status) = (cause, CommandStatus::Exited(127));
        }
        Self::from_output("", output)
    }

    /// An error means that it did not start.
    pub fn from_output(
        script: &str,
        CommandOutput {
            stdout,
            stderr,
            status,
            ..
        }: CommandOutput,
    ) -> Result<Self> {
        let mut output = stdout + &stderr;
        let exit_code = match status {
            CommandStatus::Exited(code) => Some(code),
            CommandStatus::TimedOut => None,
            CommandStatus::NotStarted(cause) => return Err(Cause::BrokenMachine.error(cause)),
            CommandStatus::OverQuota(quota) => {
                output.extend(["\nthe command passed ", &quota]);
                Some(128 + libc::SIGKILL)
            }
        };
        let whole_output = output.clone();
        text::shorten(&mut output, KEPT_OUTPUT_BYTES);
        Ok(Self {
            run: script.to_owned(),
            exit_code,
            output,
            whole_output,
            timeout_ms: None,
        })
    }

    pub fn succeeded(&self) -> bool {
        self.exit_code == Some(0)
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

    /// How it ended, with its last words.
    pub fn account(&self) -> String {
        let last_words = self.last_words().map(|words| format!(", and {words}"));
        self.ending() + &last_words.unwrap_or_default()
    }
}
