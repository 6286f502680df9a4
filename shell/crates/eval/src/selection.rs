//! Which of a folder's cases and tasks a command works on.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use nexus_base::{Folder, Listing, SMALL_FILE, Shard, paths};
use nexus_record::bundle::{self, About, CASE_FILE};
use nexus_trial::formats::harbor;
use nexus_trial::{Contents, TASK_FILE};

const CASE_PARTS: [&str; 4] = [
    CASE_FILE,
    bundle::ASSERTIONS_FILE,
    "input",
    bundle::TESTS_FOLDER,
];

/// Which of a folder's cases and tasks the flags ask for.
pub struct Selection {
    pub case: Vec<String>,
    pub cases_dir: Option<PathBuf>,
    pub tags: Vec<String>,
    pub shard: Shard,
}

/// A folder of the suite: a case of ours, or a Harbor task.
pub struct Case {
    pub id: String,
    pub path: PathBuf,
    /// Its path: absolute, with links resolved.
    pub real_path: PathBuf,
    pub is_task: bool,
    files: OnceLock<Result<Listing, String>>,
    /// Its files, shared by its epochs, so that git is asked about it once.
    contents: OnceLock<Contents>,
}

/// A case's id is one folder name, so it cannot reach outside the cases folder.
pub fn case_id(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('/');
    let plain = !name.is_empty() && !name.starts_with(['.', '_']) && !name.contains('/');
    plain.then(|| name.to_owned()).ok_or(
        "give one folder name that starts with neither `.` nor `_`; the folder above it is --cases-dir",
    )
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
        let entries = folder.read_dir().with_context(unlisted)?.flatten();
        let real_folder = paths::resolve(folder);
        let mut cases: Vec<_> = entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| {
                let has = |name| entry.path().join(name).symlink_metadata().is_ok();
                Some(Self {
                    id: case_id(&entry.file_name().to_string_lossy()).ok()?,
                    path: entry.path(),
                    real_path: if entry.file_type().ok()?.is_symlink() {
                        paths::resolve(entry.path())
                    } else {
                        real_folder.join(entry.file_name())
                    },
                    is_task: has(TASK_FILE) && !has(CASE_FILE),
                    files: OnceLock::new(),
                    contents: OnceLock::new(),
                })
            })
            .collect();
        ensure!(!cases.is_empty(), "there are no cases in {shown}");
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(cases)
    }

    pub fn open(&self) -> Result<Folder> {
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
        let parts: &[&str] = if self.is_task {
            &harbor::PARTS
        } else {
            &CASE_PARTS
        };
        let list = || Listing::of(&self.open()?, parts, &[]);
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
        for id in &self.case {
            ensure!(
                all.iter().any(|case| case.id == *id),
                "there is no case at {}",
                folder.join(id).display()
            );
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
        let named = all
            .iter()
            .filter(|case| self.case.is_empty() || self.case.contains(&case.id));
        let cases: Vec<_> = named.filter(is_tagged).collect();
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
