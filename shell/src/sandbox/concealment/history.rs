//! Finds the git repositories from which an agent could take what is hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::{paths, stderr};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_COMPARED_FILES: usize = 20_000;
const FILES_PER_QUERY: usize = 500;
/// A shorter file may be in any repository.
const MIN_TELLING_BYTES: u64 = 16;

/// Their `.git`, and where that leads. `hidden` is relative to the folder.
pub fn revealing(folder: &Path, hidden: &[PathBuf]) -> Vec<PathBuf> {
    let mut by_repository = BTreeMap::<_, Vec<_>>::new();
    for path in hidden.iter().filter(|path| !path.ends_with(".git")) {
        for above in path.ancestors().skip(1) {
            let repository: PathBuf = folder.iter().chain(above).collect();
            if repository.join(".git").exists() {
                by_repository
                    .entry(repository)
                    .or_default()
                    .extend(path.strip_prefix(above));
            }
        }
    }
    let mut found = Vec::new();
    for (repository, paths) in by_repository {
        let lacks =
            |query: &[&str]| git(&repository, query, &paths).is_some_and(|found| found.is_empty());
        // If git cannot tell, the history stays hidden.
        if !lacks(&["ls-files", "--"])
            || !lacks(&[
                "rev-list",
                "--all",
                "--reflog",
                "--full-history",
                "-1",
                "--",
            ])
        {
            found.extend(store_of(&repository));
        }
    }
    found
}

/// The same for the repository at the top of a workspace, if it has the text of one of these
/// tests, wherever they lie now. What its work tree has too is no secret.
pub fn holding(workspace: &Path, tests: &[PathBuf]) -> Vec<PathBuf> {
    if !workspace.join(".git").exists() {
        return Vec::new();
    }
    let holds = |files: &[PathBuf]| {
        let ids = git(workspace, &["hash-object", "--no-filters", "--"], files)?;
        let ids: Vec<_> = ids.lines().collect();
        let held = git(
            workspace,
            &["rev-list", "--objects", "--ignore-missing"],
            &ids,
        )?;
        if held.is_empty() {
            return Some(false);
        }
        let tracked = git(workspace, &["ls-files"], &["--stage"])?;
        Some(held.split_whitespace().any(|id| !tracked.contains(id)))
    };
    if files_in(tests)
        .chunks(FILES_PER_QUERY)
        .any(|files| holds(files) == Some(true))
    {
        return store_of(workspace);
    }
    Vec::new()
}

fn files_in(paths: &[PathBuf]) -> Vec<PathBuf> {
    let (mut unseen, mut files) = (paths.to_vec(), Vec::new());
    while let Some(path) = unseen.pop().filter(|_| files.len() < MAX_COMPARED_FILES) {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => unseen.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            ),
            Ok(found) if found.is_file() && found.len() >= MIN_TELLING_BYTES => files.push(path),
            _ => {}
        }
    }
    files
}

/// Also warns that agents will go without it.
fn store_of(repository: &Path) -> Vec<PathBuf> {
    announce(repository);
    let shared = git(repository, &["rev-parse"], &["--git-common-dir"]);
    let shared = shared.map(|shared| paths::resolve(repository.join(shared.trim_end())));
    shared
        .into_iter()
        .chain([repository.join(".git")])
        .collect()
}

fn announce(repository: &Path) {
    static TOLD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if TOLD
        .lock()
        .is_ok_and(|mut told| told.insert(repository.to_owned()))
    {
        stderr::warn(format_args!(
            "agents do not get {}, whose history may hold tests, recordings or reports; if they need git, give them a repository that never held those",
            repository.join(".git").display()
        ));
    }
}

/// What git prints, or `None` if it fails. An agent with a write grant may have edited
/// the repository's settings, so none of them may start a program.
fn git(repository: &Path, query: &[&str], arguments: &[impl AsRef<OsStr>]) -> Option<String> {
    let mut child = Command::new("git")
        .args([
            "--git-dir=.git",
            "--work-tree=.",
            "--literal-pathspecs",
            "--no-pager",
            "-c",
            "core.fsmonitor=false",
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
