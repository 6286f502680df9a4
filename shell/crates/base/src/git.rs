//! Asks the host's git about a repository, and changes nothing in it.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::deadline::Deadline;

/// How many paths fit on one command line.
pub const PATHS_PER_QUERY: usize = 500;
/// The flag that keeps a query's paths from being patterns.
pub const LITERALLY: &str = "--literal-pathspecs";
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// What git prints, or `None` if it fails. An agent with a write grant may have edited
/// the repository's settings, so none of them may start a program.
pub fn ask(repository: &Path, query: &[&str], arguments: &[impl AsRef<OsStr>]) -> Option<String> {
    let mut child = Command::new("git")
        .args([
            "--git-dir=.git",
            "--work-tree=.",
            "--no-pager",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.quotePath=false",
        ])
        .args(query)
        .args(arguments)
        .current_dir(repository)
        .env_clear()
        .envs(
            std::env::var_os("PATH")
                .map(absolute_only)
                .map(|path| ("PATH", path)),
        )
        // The user's own rules on what to ignore lie there.
        .envs(
            ["HOME", "XDG_CONFIG_HOME"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        )
        .envs([
            ("GIT_ALLOW_PROTOCOL", ""),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_NO_LAZY_FETCH", "1"),
        ])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let mut output = child.stdout.take()?.take(MAX_OUTPUT_BYTES);
    let printed = Deadline::after(TIMEOUT).race(move || {
        let mut bytes = Vec::new();
        drop(output.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    });
    if printed.is_err() {
        drop(child.kill());
    }
    let succeeded = child.wait().is_ok_and(|status| status.success());
    printed.ok().filter(|_| succeeded)
}

/// A relative entry would find a `git` in the repository itself.
fn absolute_only(search_path: OsString) -> OsString {
    let folders = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    std::env::join_paths(folders).unwrap_or_default()
}
