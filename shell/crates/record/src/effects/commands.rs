//! Commands, and the environment that they run in.

use serde::{Deserialize, Serialize};

use super::effect::{Effect, effects};
use super::files::RootId;
use super::waiting::PendingId;

effects! {
    StartCommand = "effect.start" -> PendingId;
    Collect = "effect.collect" -> CommandOutput;
}

#[derive(Serialize, Deserialize)]
pub struct DescribeEnvironment;

impl Effect for DescribeEnvironment {
    const KIND: &'static str = "effect.environment";
    type Output = Result<Description, String>;

    fn if_unrecorded() -> Option<Self::Output> {
        Some(Ok(Description::default()))
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub isolation: Option<Tier>,
    /// The image's digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The description for the model.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Namespaces,
    Landlock,
    Unconfined,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartCommand {
    pub script: String,
    pub shell: Shell,
    pub persistent: bool,
    pub working_dir: RootId,
    pub path_dirs: Vec<RootId>,
    pub bare_env: bool,
    pub timeout_ms: u64,
    #[serde(skip)]
    pub max_stream_bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shell {
    #[default]
    Sh,
    Bash,
}

#[derive(Serialize, Deserialize)]
pub struct Collect {
    pub started: PendingId,
}

#[derive(Serialize, Deserialize)]
pub struct CommandOutput {
    pub stdout: String,
    pub stderr: String,
    /// How much was written to each, or 0 if that is not known.
    #[serde(default)]
    pub stdout_bytes: u64,
    #[serde(default)]
    pub stderr_bytes: u64,
    pub status: CommandStatus,
    /// What else the model should know, such as that a quota ended a background process.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum CommandStatus {
    /// The exit status, or 128 plus the number of a fatal signal.
    Exited(i32),
    TimedOut,
    NotStarted(String),
    /// It passed the quota of this name.
    OverQuota(String),
}
