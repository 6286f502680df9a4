//! The `shell` tool. Confining the command is the shell's job; this only narrows further.

use std::time::Duration;

use nexus_contract::duration;
use serde_json::Value;

use super::{Action, Parameter, Tool, allow_list};
use crate::config::{Open, Span};
use crate::host::{Command, Ending, Finished, WORKSPACE};
use crate::plugins::{Boot, Invalid, Plugin};
use crate::providers::Outcome;
use crate::text::Text;

const DEFAULT_TIMEOUT: Span = Span::seconds(30);

settings! {
    /// Runs confined `sh -c` commands.
    pub struct Shell {
        /// A host folder to run in, instead of the session's workspace. Needs `--allow-read`.
        working_dir: String,
        /// For each command; 30s if unset.
        timeout: Option<Span>,
        sandbox: Open<Sandbox>,
    }
}

settings! {
    struct Sandbox {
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

impl Plugin for Shell {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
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
        let session_id = boot.setup.id.clone();
        let expand = |path: &str| path.replace("${session_id}", &session_id);
        let working_dir = match self.working_dir.as_str() {
            "" => boot.open_root("sandbox.working_dir", &expand(&sandbox.working_dir), false)?,
            own => boot.open_root("working_dir", own, false)?,
        };
        let mut path_dirs = Vec::new();
        if !boot.is_scripted() {
            boot.host
                .commands_available()
                .map_err(|cause| Invalid::new("", cause))?;
            for (index, folder) in sandbox.path_dirs.iter().enumerate() {
                path_dirs.extend(
                    boot.open_if_present(&format!("sandbox.path_dirs[{index}]"), &expand(folder))?,
                );
            }
        }

        let allowed = sandbox.allowed_commands;
        let mut about = "Run a command with sh -c, and return its output.".to_owned();
        if !allowed.is_empty() {
            about += &format!(" Only these programs are allowed: {}.", allowed.join(", "));
        }
        let parameter = Parameter::required("command", "string", "The command line to run.");
        let tool = Tool::new("shell", &about, [parameter], move |_, call| {
            let line = call.arguments.required("command")?;
            if !allowed.is_empty() {
                allow_list::check(line, &allowed)
                    .map_err(|cause| format!("command not allowed: {cause}"))?;
            }
            Ok(Action::Command(Command {
                line: line.to_owned(),
                working_dir: working_dir.unwrap_or(WORKSPACE),
                path_dirs: path_dirs.clone(),
                bare_env: sandbox.env_restrict,
                timeout_ms: duration::millis(timeout).max(1),
            }))
        });
        boot.add_tool(Tool {
            touches_world: true,
            alias: Some(["command", "cmd"]),
            ..tool
        });
        Ok(())
    }
}

pub fn command_outcome(
    Finished {
        mut stdout,
        stderr,
        ending,
        ..
    }: Finished,
    timeout_ms: u64,
) -> Outcome {
    if !stderr.is_empty() {
        stdout += if stdout.is_empty() {
            "STDERR:\n"
        } else {
            "\nSTDERR:\n"
        };
        stdout += &stderr;
    }
    let error = match ending {
        Ending::Exited(0) => None,
        Ending::Exited(status) => Some(format!("command exited {status}")),
        Ending::TimedOut => Some(format!(
            "command timed out after {}",
            duration::format(Duration::from_millis(timeout_ms))
        )),
        Ending::NotStarted(cause) => Some(format!("sandbox: {cause}")),
    };
    Outcome {
        output: Text::given(stdout),
        error,
    }
}
