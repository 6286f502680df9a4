//! Commands.

use serde::{Deserialize, Serialize};

use super::effects;
use super::files::RootId;
use super::waiting::PendingId;

effects! {
    CommandsAvailable = "effect.commands_available" -> Result<(), String>;
    StartCommand = "effect.start" -> PendingId;
    Collect = "effect.collect" -> CommandOutput;
}

#[derive(Serialize, Deserialize)]
pub struct CommandsAvailable;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartCommand {
    pub script: String,
    pub working_dir: RootId,
    pub path_dirs: Vec<RootId>,
    pub bare_env: bool,
    pub timeout_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Collect {
    pub started: PendingId,
}

#[derive(Serialize, Deserialize)]
pub struct CommandOutput {
    pub stdout: String,
    pub stderr: String,
    pub status: CommandStatus,
}

#[derive(Serialize, Deserialize)]
pub enum CommandStatus {
    /// The exit status, or 128 plus the number of a fatal signal.
    Exited(i32),
    TimedOut,
    NotStarted(String),
}
