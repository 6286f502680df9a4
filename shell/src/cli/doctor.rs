//! `nexus doctor`: tries the sandbox on this machine, and says what to do if it does not hold.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::deadline::Deadline;
use crate::effects::commands::CommandStatus;
use crate::run::{self, Keep, Session};
use crate::sandbox::{self, confinement};
use crate::stderr::Warnings;

const TIMEOUT: Duration = Duration::from_secs(20);
const CONFIG: &str =
    "plugins: {active: [nexus.agent.react], nexus.io.test: {mock_responses: [{content: ok}]}}";
const ADVICE: &str = "
Configs with nexus.tool.shell are refused here; all others work. To run commands:
  - use Linux 6.2 or later, with `landlock` in the kernel's lsm= list;
  - in a container, allow the landlock_* system calls (Docker 23 and later do), and not under gVisor;
  - or pass --allow-all, which runs commands unconfined, for configs that you trust.";

pub fn run() -> Result<bool> {
    let mut out = std::io::stdout().lock();
    let mut healthy = true;
    let mut report = |what: &str, finding: Result<String, String>| {
        healthy &= finding.is_ok();
        let (mark, detail) = finding.map_or_else(|cause| ("FAIL", cause), |detail| ("ok", detail));
        writeln!(std::io::stdout(), "{mark:<5}{what}: {detail}")
    };
    let system = rustix::system::uname();
    writeln!(
        out,
        "nexus {} on {} {}",
        env!("CARGO_PKG_VERSION"),
        system.sysname().to_string_lossy(),
        system.release().to_string_lossy()
    )?;

    let deadline = Deadline::after(TIMEOUT);
    let survey = run::review(CONFIG, &Arc::default(), deadline, Warnings::silent()).survey;
    report(
        "engine",
        survey
            .map(|_| "boots a config inside WebAssembly".to_owned())
            .map_err(|failure| failure.message),
    )?;
    let session = Session::create(&Keep::No).map_err(|failure| failure.message);
    report(
        "sessions",
        session
            .as_ref()
            .map(|_| format!("under {}", std::env::temp_dir().display()))
            .map_err(String::clone),
    )?;

    let support = confinement::support();
    report(
        "Landlock",
        support
            .as_ref()
            .map(|support| format!("ABI {}", support.landlock_abi))
            .map_err(String::clone),
    )?;
    let mut confines = false;
    if let (Ok(support), Ok((session, _))) = (support, session) {
        let trial = try_a_command(&session);
        confines = trial.is_ok();
        report("commands", trial)?;
        if !support.scopes_signals {
            writeln!(
                out,
                "note signals: a command can signal this user's other processes; Linux 6.12 prevents that"
            )?;
        }
    }
    if !confines {
        writeln!(out, "{ADVICE}")?;
    }
    Ok(healthy)
}

/// The journal lies beside the workspace, so it serves as the file that must be out of reach.
fn try_a_command(session: &Session) -> Result<String, String> {
    let script = "echo x > mine && ! cat ../events.jsonl 2>/dev/null && grep -q '^Seccomp:.2' /proc/self/status";
    let output = sandbox::run_command(&Arc::default(), &session.path, script, TIMEOUT)
        .map_err(|failure| failure.message)?;
    match output.status {
        CommandStatus::Exited(0) => {
            Ok("run under seccomp, write their workspace and cannot read beside it".to_owned())
        }
        CommandStatus::NotStarted(cause) => Err(cause),
        CommandStatus::Exited(_) | CommandStatus::TimedOut => Err(format!(
            "the trial command failed: {}",
            output.stderr.trim()
        )),
    }
}
