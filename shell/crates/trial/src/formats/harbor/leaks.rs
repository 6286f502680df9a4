//! Finds what gives a task's answer away in the machine that its agent gets.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::fs::Dir;
use glob::Pattern;
use nexus_base::{Scratch, git, one_line};
use nexus_container::confinement::is_mount_point;
use nexus_container::open_folder;
use nexus_contract::secrets::Secrets;
use nexus_environment::Container;
use nexus_environment::snapshot::Files;

use super::container::TaskHost;
use super::layout::{SOLUTION_FOLDER, is_of_solution, is_of_tests};
use super::task::HarborTask;
use super::trial::{Worker, spec};
use crate::fork::Fork;
use crate::keeper::{Keeper, Room};
use crate::spec::SOLUTION_PLACE;

/// A shorter file may be like another by chance.
const MIN_BYTES: usize = 16;
const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;
const MAX_FINDINGS: usize = 20;
const MAX_REPOSITORIES: usize = 8;
const ROOM_OF_A_REPOSITORY: Room = Room {
    bytes: 8 << 30,
    bytes_per_file: u64::MAX,
    entries: 1_000_000,
};
/// What could have the host's git run a program, or read elsewhere; and what is large, and no history.
const NOT_COPIED: [&str; 7] = [
    "./config*",
    "./commondir",
    "./hooks",
    "./objects/info",
    "./worktrees",
    "./modules",
    "./lfs",
];

#[derive(Default)]
struct Search {
    /// The solution's and the tests' files by their sizes, each with its name and its bytes.
    secrets: BTreeMap<u64, Vec<(String, Vec<u8>)>>,
    /// The mounts that are the task's own.
    volumes: Vec<PathBuf>,
    copies: Vec<String>,
    repositories: Vec<PathBuf>,
}

/// Gives a sentence on each leak.
pub fn find(host: &TaskHost, task: &HarborTask) -> Result<Vec<String>> {
    let (trial, ..) = spec(host, task, Worker::Nobody)?;
    let first = trial.steps.first().context("it has no step")?;
    let main = &Fork::of(&trial, first).untouched()?.main;
    let mut search = Search {
        volumes: main
            .spec()
            .site
            .mounts
            .iter()
            .map(|it| it.target.clone())
            .collect(),
        ..Search::default()
    };
    for name in host
        .files
        .paths()
        .filter(|it| is_of_solution(it) || is_of_tests(it))
    {
        let (Ok(mut file), mut bytes) = (task.folder.file(name, MAX_BYTES), Vec::new()) else {
            continue;
        };
        if file.read_to_end(&mut bytes)? >= MIN_BYTES {
            search
                .secrets
                .entry(bytes.len() as u64)
                .or_default()
                .push((name.to_owned(), bytes));
        }
    }
    let files = Files::of(main)?.context("its container has not started")?;
    files.as_root(|| search.folder(files.root(), Path::new("/")))?;
    let Search {
        mut copies,
        mut repositories,
        ..
    } = search;
    copies.truncate(MAX_FINDINGS);
    for (place, what) in [(SOLUTION_PLACE, SOLUTION_FOLDER), ("/tests", "tests")] {
        if files.names_in_system(place.as_ref()).next().is_some()
            && !copies.iter().any(|it| it.starts_with(place))
        {
            copies.push(format!(
                "the image has files in {place}, the place of the {what}"
            ));
        }
    }
    repositories.sort_by_key(|path| !path.starts_with(&files.workdir));
    let histories = repositories
        .iter()
        .take(MAX_REPOSITORIES)
        .map(|path| history_of(main, path));
    copies.extend(histories.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    Ok(copies.iter().map(|it| one_line(it)).collect())
}

impl Search {
    fn folder(&mut self, folder: &Dir, path: &Path) {
        let mut entries = Vec::from_iter(folder.entries().into_iter().flatten().flatten());
        entries.sort_by_key(cap_std::fs::DirEntry::file_name);
        for entry in entries {
            let (name, Ok(found)) = (entry.file_name(), entry.metadata()) else {
                continue;
            };
            let inner = path.join(&name);
            if found.is_file()
                && let Some(alike) = self.secrets.get(&found.len())
            {
                let bytes = folder.read(&name).unwrap_or_default();
                let same = alike.iter().find(|(_, secret)| *secret == bytes);
                self.copies.extend(same.map(|(name, _)| {
                    format!("{} in the image is the task's {name}", inner.display())
                }));
            } else if found.is_dir() && name == ".git" {
                // Tools such as nvm and pyenv are installed as clones.
                let is_of_tool = path.starts_with("/usr/local")
                    || path
                        .iter()
                        .any(|it| it.as_encoded_bytes().starts_with(b"."));
                self.repositories.extend((!is_of_tool).then_some(inner));
            } else if found.is_dir()
                && inner.iter().count() < MAX_DEPTH
                && (!is_mount_point(folder, name.as_ref()) || self.volumes.contains(&inner))
            {
                let _ = open_folder(folder, &name).map(|it| self.folder(&it.into(), &inner));
            }
        }
    }
}

/// Says how much history a repository has that its checkout does not lead to. The host's git reads
/// a plain copy, since an image need have no git.
fn history_of(container: &Container, repository: &Path) -> Result<Option<String>> {
    let copy = Scratch::create()?;
    let mut keeper = Keeper::new(
        copy.path().to_owned(),
        ROOM_OF_A_REPOSITORY,
        Secrets::default(),
    );
    let excluded = Vec::from_iter(NOT_COPIED.iter().flat_map(|it| Pattern::new(it)));
    keeper.copy_path(container, repository, "copy".as_ref(), &excluded);
    let own = copy.path().join(".git");
    for needed in ["refs", "objects"] {
        std::fs::create_dir_all(copy.path().join("copy").join(needed))?;
    }
    std::fs::rename(copy.path().join("copy"), own)?;
    let ask = |query: &[&str]| git::ask(copy.path(), &["--no-replace-objects"], query);
    let shown = repository.display();
    let Some(kinds) = ask(&[
        "cat-file",
        "--batch-all-objects",
        "--batch-check=%(objecttype)",
    ]) else {
        return Ok(Some(format!(
            "{shown} could not be checked, since this machine's git is missing or cannot read it"
        )));
    };
    let reached = ask(&["rev-list", "HEAD"])
        .unwrap_or_default()
        .lines()
        .count();
    let beyond = kinds
        .lines()
        .filter(|kind| *kind == "commit")
        .count()
        .saturating_sub(reached);
    Ok((beyond > 0).then(|| {
        let commits = if beyond == 1 { "commit" } else { "commits" };
        format!("{shown} has git history beyond its checkout: {beyond} {commits} that HEAD does not lead to")
    }))
}
