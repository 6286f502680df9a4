//! Which of a folder's cases and tasks a command works on.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use glob::Pattern;
use nexus_base::{Folder, Listing, SMALL_FILE, Shard, paths, stderr};
use nexus_record::bundle::{self, About, CASE_FILE};
use nexus_trial::formats::harbor;
use nexus_trial::{Contents, TASK_FILE};

const CASE_PARTS: [&str; 4] = [
    CASE_FILE,
    bundle::ASSERTIONS_FILE,
    "input",
    bundle::TESTS_FOLDER,
];

/// A folder that has one of these is meant as a case or a task, whole or not.
const MARKS: [&str; 5] = [
    CASE_FILE,
    TASK_FILE,
    bundle::ASSERTIONS_FILE,
    "instruction.md",
    "task.yaml",
];
/// How many folders a case's id may have.
pub const MAX_DEPTH: usize = 8;

/// Which of a folder's cases and tasks the flags ask for.
#[derive(Default)]
pub struct Selection {
    pub case: Vec<NamePattern>,
    pub exclude: Vec<NamePattern>,
    pub limit: Option<u64>,
    pub cases_dir: Option<PathBuf>,
    pub tags: Vec<String>,
    pub shard: Shard,
}

/// A folder of the suite: a case of ours, or a Harbor task.
pub struct Case {
    /// Its path in the suite.
    pub id: String,
    pub path: PathBuf,
    /// Its path: absolute, with links resolved.
    pub real_path: PathBuf,
    pub is_task: bool,
    files: OnceLock<Result<Listing, String>>,
    /// Its files, shared by its epochs, so that git is asked about it once.
    contents: OnceLock<Contents>,
}

/// One folder's name, which cannot reach outside the cases folder.
pub fn case_id(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('/');
    let plain = !name.is_empty() && !name.starts_with(['.', '_']) && !name.contains('/');
    plain.then(|| name.to_owned()).ok_or(
        "give one folder name that starts with neither `.` nor `_`; the folder above it is --cases-dir",
    )
}

/// The id of a case that may lie in nested folders.
pub fn case_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_end_matches('/');
    let is_plain = path.split('/').all(|name| case_id(name).is_ok());
    is_plain
        .then(|| path.to_owned())
        .ok_or("give a path in --cases-dir, in which no folder name starts with `.` or `_`")
}

/// A name, or a pattern with `*`, `?` and `[…]`.
#[derive(Clone)]
pub struct NamePattern {
    pub text: String,
    glob: Option<Pattern>,
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = case_path(text)?;
        let glob = Pattern::new(&text).ok();
        Ok(Self { text, glob })
    }
}

impl NamePattern {
    /// Whether it matches the id, its last name, or a folder above it.
    pub fn matches(&self, id: &str) -> bool {
        let above = id.match_indices('/').map(|(at, _)| &id[..at]);
        let mut names = above.chain([id]).chain(id.rsplit('/').next());
        names.any(|name| name == self.text || self.glob.as_ref().is_some_and(|it| it.matches(name)))
    }

    /// Whether it matches an image's label, with or without its last `:TAG` or `:SERVICE`.
    pub fn matches_image(&self, label: &str) -> bool {
        self.matches(label)
            || label
                .rsplit_once(':')
                .is_some_and(|(id, _)| self.matches(id))
    }
}

impl Case {
    /// Every one in the folder, by id.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        ensure!(
            !folder.join(CASE_FILE).exists() && !folder.join(TASK_FILE).exists(),
            "{} is one case; give the folder above it as --cases-dir, and its name as --case",
            folder.display()
        );
        let shown = folder.display();
        let unlisted = || format!("cannot list the cases in {shown}; set --cases-dir");
        folder.read_dir().with_context(unlisted)?;
        let mut cases = Self::beneath(folder, &paths::resolve(folder), "");
        ensure!(!cases.is_empty(), "there are no cases in {shown}");
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(cases)
    }

    /// `prefix` is the start of their ids.
    fn beneath(folder: &Path, real_folder: &Path, prefix: &str) -> Vec<Self> {
        let (mut cases, is_top) = (Vec::new(), prefix.is_empty());
        for entry in paths::entries(folder).filter(|entry| entry.path().is_dir()) {
            let Ok(name) = case_id(&entry.file_name().to_string_lossy()) else {
                continue;
            };
            let (id, path) = (format!("{prefix}{name}"), entry.path());
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let real_path = if is_link {
                paths::resolve(&path)
            } else {
                real_folder.join(entry.file_name())
            };
            let has = |name| path.join(name).symlink_metadata().is_ok();
            if !MARKS.into_iter().any(has) {
                // A link further down could lead in a circle.
                let inner = (is_top || !is_link)
                    .then(|| Self::beneath(&path, &real_path, &format!("{id}/")));
                let inner = inner.unwrap_or_default();
                // At the top, one that holds none is a case that lacks its files.
                if !is_top || !inner.is_empty() {
                    cases.extend(inner);
                    continue;
                }
            }
            cases.push(Self {
                is_task: has(TASK_FILE) && !has(CASE_FILE),
                id,
                path,
                real_path,
                files: OnceLock::new(),
                contents: OnceLock::new(),
            });
        }
        cases
    }

    pub fn open(&self) -> Result<Folder> {
        ensure!(
            self.id.split('/').count() <= MAX_DEPTH,
            "it lies over {MAX_DEPTH} folders deep; give a --cases-dir that is nearer to it"
        );
        let folder = Folder::open(&self.path)?;
        ensure!(
            self.is_task || folder.has(CASE_FILE) || !folder.has("task.yaml"),
            "it is in the format of Terminal-Bench 1; convert it with `harbor task migrate`"
        );
        Ok(folder)
    }

    /// Its description and its tags.
    pub fn about(&self) -> Result<(String, Vec<String>)> {
        if self.is_task {
            return harbor::about(&self.open()?);
        }
        let about: About = self.open()?.yaml(CASE_FILE, SMALL_FILE)?;
        Ok((
            about.description.unwrap_or_default(),
            about.tags.unwrap_or_default(),
        ))
    }

    /// All of it that bears on a trial. It is read once, however many trials there are.
    pub fn files(&self) -> Result<&Listing> {
        let list = || match (self.open()?, self.is_task) {
            (folder, true) => Listing::of(&folder, &harbor::parts(&folder), &[]),
            (folder, false) => Listing::of(&folder, &CASE_PARTS, &[]),
        };
        let files = self
            .files
            .get_or_init(|| list().map_err(|error| format!("{error:#}")));
        files.as_ref().map_err(|cause| anyhow!("{cause}"))
    }

    /// Its files, as a provenance has them.
    pub fn contents(&self) -> Result<Contents> {
        let files = self.files()?;
        let read =
            || Contents::of_files(files.clone()).found_in(self.real_path.clone(), Vec::new());
        Ok(self.contents.get_or_init(read).clone())
    }

    /// What would give the answer away, if a workspace or a grant held it. Links are resolved.
    pub fn secrets(&self) -> Vec<PathBuf> {
        if self.is_task {
            return vec![self.real_path.clone()];
        }
        let parts = [
            bundle::JOURNAL_FOLDER,
            bundle::CHECKS_FILE,
            bundle::ASSERTIONS_FILE,
            bundle::TESTS_FOLDER,
        ];
        let paths = parts.map(|name| self.real_path.join(name)).into_iter();
        let resolved = paths.map(|path| match path.is_symlink() {
            true => paths::resolve(path),
            false => path,
        });
        // A link may name a folder that is no secret, such as one that a run needs.
        resolved
            .filter(|path| path.starts_with(&self.real_path))
            .collect()
    }
}

impl Selection {
    /// The selected cases of all shards together, of which there is at least one.
    pub fn among<'a>(&self, all: &'a [Case], folder: &Path) -> Result<Vec<&'a Case>> {
        for pattern in &self.case {
            ensure!(
                all.iter().any(|case| pattern.matches(&case.id)),
                "there is no case at {}",
                folder.join(&pattern.text).display()
            );
        }
        for pattern in self
            .exclude
            .iter()
            .filter(|it| !all.iter().any(|case| it.matches(&case.id)))
        {
            stderr::warn(format_args!("--exclude {} matches no case", pattern.text));
        }
        let tags = self.tags.iter().map(|tag| tag.trim());
        let wanted = Vec::from_iter(tags.filter(|tag| !tag.is_empty()));
        // A case whose tags cannot be read stays in, and is reported as it loads.
        let is_tagged = |case: &&Case| {
            wanted.is_empty()
                || case.about().map_or(true, |(_, tags)| {
                    wanted.iter().all(|tag| tags.iter().any(|has| has == tag))
                })
        };
        let is_among =
            |patterns: &[NamePattern], case: &Case| patterns.iter().any(|it| it.matches(&case.id));
        let named = all
            .iter()
            .filter(|case| self.case.is_empty() || is_among(&self.case, case));
        let named = Vec::from_iter(named.filter(|case| !is_among(&self.exclude, case)));
        ensure!(
            !named.is_empty(),
            "--exclude leaves no case in {}",
            folder.display()
        );
        let limit = self.limit.map_or(usize::MAX, |limit| limit as usize);
        let cases: Vec<_> = named.into_iter().filter(is_tagged).take(limit).collect();
        ensure!(
            !cases.is_empty(),
            "no case in {} has the tags {}",
            folder.display(),
            wanted.join(", ")
        );
        Ok(cases)
    }

    pub fn share_of<'a>(&self, selected: &[&'a Case]) -> Vec<&'a Case> {
        let Shard { index, count } = self.shard;
        let from_first = selected.iter().copied().skip(index as usize);
        from_first.step_by(count as usize).collect()
    }
}
