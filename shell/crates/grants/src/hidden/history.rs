//! Finds the git repositories from which an agent could take what is hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nexus_base::{git, lock, paths, stderr};

use super::set::HiddenPaths;

const MAX_COMPARED_FILES: usize = 20_000;
/// A shorter file may be in any repository.
const MIN_TELLING_BYTES: u64 = 16;

/// The stores of the repositories that would give `hidden` away: their `.git`, and where that leads.
/// `hidden` is relative to the folder.
fn revealing(folder: &Path, hidden: &[PathBuf]) -> Vec<PathBuf> {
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
        let lacks = |query: &[&str]| {
            git::ask(&repository, query, &paths).is_some_and(|found| found.is_empty())
        };
        // If git cannot tell, the history stays hidden.
        let committed = ["rev-list", "--all", "--reflog", "--full-history", "-1"];
        let committed = [&[git::LITERALLY][..], &committed, &["--"]].concat();
        if !lacks(&[git::LITERALLY, "ls-files", "--"]) || !lacks(&committed) {
            found.extend(store_of(&repository));
        }
    }
    found
}

/// The store of the repository at the top of a workspace, if it has the text of one of these tests,
/// wherever they lie now. What its work tree has too is no secret.
fn holding(workspace: &Path, tests: &[PathBuf]) -> Vec<PathBuf> {
    if !workspace.join(".git").exists() {
        return Vec::new();
    }
    let holds = |files: &[PathBuf]| {
        let ids = git::ask(workspace, &["hash-object", "--no-filters", "--"], files)?;
        let ids: Vec<_> = ids.lines().collect();
        let held = git::ask(
            workspace,
            &["rev-list", "--objects", "--ignore-missing"],
            &ids,
        )?;
        if held.is_empty() {
            return Some(false);
        }
        let tracked = git::ask(workspace, &["ls-files"], &["--stage"])?;
        Some(held.split_whitespace().any(|id| !tracked.contains(id)))
    };
    if files_in(tests)
        .chunks(git::PATHS_PER_QUERY)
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
            Ok(found) if found.is_dir() => unseen.extend(paths::entries(&path).map(|it| it.path())),
            Ok(found) if found.is_file() && found.len() >= MIN_TELLING_BYTES => files.push(path),
            _ => {}
        }
    }
    files
}

/// A repository's store. It warns that agents will go without it.
fn store_of(repository: &Path) -> Vec<PathBuf> {
    announce(repository);
    let shared = git::ask(repository, &["rev-parse"], &["--git-common-dir"]);
    let shared = shared.map(|shared| paths::resolve(repository.join(shared.trim_end())));
    shared
        .into_iter()
        .chain([repository.join(".git")])
        .collect()
}

fn announce(repository: &Path) {
    static TOLD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if lock(&TOLD).insert(repository.to_owned()) {
        stderr::warn(format_args!(
            "agents do not get {}, whose history may hold tests, recordings or reports; if they need git, give them a repository that never held those",
            repository.join(".git").display()
        ));
    }
}

impl HiddenPaths {
    /// Hides each git repository in the folder that would give away what is hidden there.
    pub fn hide_history_in(&mut self, folder: &Path) {
        self.hide(revealing(folder, &self.inside(folder)));
    }

    /// Hides the workspace's repository if that has a copy of one of these files, or of a file in them.
    pub fn hide_history_of(&mut self, tests: &[PathBuf], workspace: &Path) {
        self.hide(holding(workspace, tests));
    }
}
