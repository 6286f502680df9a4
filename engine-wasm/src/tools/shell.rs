//! The `shell` tool. Confining the command is the shell's job; this only narrows further.

use std::time::Duration;

use nexus_contract::duration;
use serde_json::Value;

use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox, allow_list};
use crate::config::{Open, Span};
use crate::conversation::{ToolOutcome, excerpt};
use crate::host::{self, Command, CommandOutput, CommandStatus, WORKSPACE};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const DEFAULT_TIMEOUT: Span = Span::seconds(30);
/// The bytes kept for the error that names a gate's time limit.
const ROOM_FOR_GATE: usize = 256;

settings! {
    /// Runs commands in the run's environment.
    pub struct ShellTool {
        /// The program that reads each command.
        shell: Shell = Shell::Sh,
        /// Each command starts in the folder, and with the exported variables, that the last one ended with.
        persistent: bool,
        /// A host folder to run in, instead of the session's workspace. Needs `--allow-read`.
        working_dir: String,
        /// For each command; 30s if unset.
        timeout: Option<Span>,
        sandbox: Open<SandboxSettings>,
    }
}

settings! {
    struct SandboxSettings {
        /// Only `host` can run commands. They are confined regardless.
        backend: Backend = Backend::Host,
        /// If not empty, every command on a line must be one of these.
        allowed_commands: Vec<String>,
        /// Put in front of `PATH`. Each needs `--allow-read`.
        path_dirs: Vec<String>,
        /// Withholds even the variables that the operator granted.
        env_restrict: bool,
        /// Used if the plugin's own `timeout` is unset.
        timeout: Option<Span>,
        /// Used if the plugin's own `working_dir` is unset.
        working_dir: String,
    }
    no_effect { cache_dir: Value, net: Value, fs_mounts: Value, exec_allowed: Value, env: Value, }
}

keywords! { enum Backend { Host, Wasm } }
keywords! { enum Shell { Sh, Bash } }

impl Plugin for ShellTool {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        let Open(sandbox) = self.sandbox;
        if sandbox.backend == Backend::Wasm {
            return Err(Invalid::unsupported(
                "sandbox.backend",
                "the wasm backend, which cannot run commands,",
            ));
        }
        let timeout = self
            .timeout
            .or(sandbox.timeout)
            .unwrap_or(DEFAULT_TIMEOUT)
            .0;
        if timeout.is_zero() {
            return Err(Invalid::new("timeout", "must be more than 0"));
        }
        let session_id = boot.session_id;
        let expand = |path: &str| path.replace("${session_id}", session_id);
        let working_dir = match self.working_dir.as_str() {
            "" => {
                boot.open_tool_folder("sandbox.working_dir", &expand(&sandbox.working_dir), false)?
            }
            own => boot.open_tool_folder("working_dir", own, false)?,
        };

        let mut path_dirs = Vec::new();
        for (index, folder) in sandbox.path_dirs.iter().enumerate() {
            let opened = boot.prerequisites.open_tool_folder(&expand(folder), false);
            path_dirs.extend(boot.if_present(&format!("sandbox.path_dirs[{index}]"), opened)?);
        }
        // After the folders, which the environment must hold.
        let environment = boot
            .prerequisites
            .describe_environment()
            .map_err(|cause| Invalid::new("", cause))?;
        let (shell, name) = match self.shell {
            Shell::Sh => (host::Shell::Sh, "sh"),
            Shell::Bash => (host::Shell::Bash, "bash"),
        };
        let template = Command {
            script: String::new(),
            shell,
            persistent: self.persistent,
            working_dir: working_dir.unwrap_or(WORKSPACE),
            path_dirs,
            bare_env: sandbox.env_restrict,
            timeout_ms: duration::millis(timeout).max(1),
            max_stream_bytes: toolbox.max_result_bytes as u64,
        };

        let allowed = sandbox.allowed_commands;
        let mut about = Text::ours(describe(name, &template, &environment));
        if !allowed.is_empty() {
            about = about
                .then_ours(" Only these programs are allowed: ")
                .then_given(&allowed.join(", "))
                .then_ours(".");
        }
        let parameter = Parameter::required("command", "string", "The command line to run.");
        toolbox.add(Tool::new(
            ToolKind::Workspace,
            "shell",
            &about,
            [parameter],
            async move |call| {
                call.arguments
                    .refuse(&["cwd", "workdir"], "start the command with `cd`")?;
                let script = call.arguments.required("command")?.to_owned();
                if !allowed.is_empty() {
                    allow_list::check(&script, &allowed)
                        .map_err(|cause| format!("command not allowed: {cause}"))?;
                }
                Ok(run(
                    call,
                    Command {
                        script,
                        ..template.clone()
                    },
                )
                .await)
            },
        ));
        Ok(())
    }
}

fn describe(shell: &str, template: &Command, environment: &str) -> String {
    let start = if template.working_dir == WORKSPACE {
        "the workspace"
    } else {
        "the configured working folder"
    };
    let state = if template.persistent {
        format!(
            "The first starts in {start}; the folder and exported variables carry over to the next, but functions and aliases do not."
        )
    } else {
        format!("Each starts afresh in {start}, so `cd` and `export` do not carry over.")
    };
    let timeout = duration::format(Duration::from_millis(template.timeout_ms));
    format!(
        "Run a command with {shell} -c, and return its output. {state} A command is killed after {timeout}. {environment}"
    )
}

async fn run(call: &Invocation<'_>, mut command: Command) -> Action {
    let gate_limit = call
        .time_limit
        .map(duration::millis)
        .filter(|limit| *limit < command.timeout_ms);
    command.timeout_ms = gate_limit.unwrap_or(command.timeout_ms);
    let finished = call.context.run_command(&mut command).await;
    if matches!(finished.status, CommandStatus::TimedOut) && gate_limit == Some(command.timeout_ms)
    {
        return Action::OverTimeLimit(report(&finished, call.max_result_bytes - ROOM_FOR_GATE));
    }
    let error = failure(&finished.status, &command);
    let taken = nexus_contract::text::as_seen_by_model("\n", error.as_deref()).len() - 1;
    Action::Done(ToolOutcome {
        output: report(&finished, call.max_result_bytes.saturating_sub(taken)),
        error,
        ..ToolOutcome::default()
    })
}

pub(super) fn failure(status: &CommandStatus, command: &Command) -> Option<String> {
    match status {
        CommandStatus::Exited(0) => None,
        CommandStatus::Exited(status) => Some(format!("command exited {status}")),
        CommandStatus::TimedOut => Some(format!(
            "command timed out after {}",
            duration::format(Duration::from_millis(command.timeout_ms))
        )),
        CommandStatus::OverQuota(quota) => Some(format!("command ended: it passed {quota}")),
        CommandStatus::NotStarted(cause) => Some(format!("sandbox: {cause}")),
    }
}

/// What the model sees of a command. Each stream keeps its own head and tail, so that a long stdout
/// does not hide how stderr began.
fn report(finished: &CommandOutput, max_bytes: usize) -> Text {
    let CommandOutput {
        stdout,
        stderr,
        notices,
        ..
    } = finished;
    let heading = match (stdout.is_empty(), stderr.is_empty()) {
        (_, true) => "",
        (true, false) => "STDERR:\n",
        (false, false) => "\nSTDERR:\n",
    };
    let notes: String = notices
        .iter()
        .map(|notice| format!("NOTE: {notice}\n"))
        .collect();
    let room = max_bytes.saturating_sub(heading.len() + notes.len() + notices.len());
    let share = excerpt::fair_share(&[stdout.len(), stderr.len()], room);
    let streams = [
        &*excerpt::of_ends(stdout, finished.stdout_bytes, share),
        heading,
        &excerpt::of_ends(stderr, finished.stderr_bytes, share),
    ]
    .concat();
    if notes.is_empty() {
        return Text::given(streams);
    }
    let gap = if streams.is_empty() || streams.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    Text::given(streams).then_ours(gap).then_ours(&notes)
}
