//! What a folder of cases holds: cases of ours, Harbor tasks, and the rows of suites.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Folder, Listing, SMALL_FILE, paths};
use nexus_grants::Grants;
use nexus_record::bundle::{self, About, CASE_FILE};
use nexus_trial::formats::harbor;
use nexus_trial::{CaseFiles, Contents, Places, RECORDINGS_FOLDER, TASK_FILE};
use walkdir::WalkDir;

use crate::case_id::{case_id, case_path};
use crate::suite::{Row, SUITE_FILE, Suite, TESTS_KEY, WORKSPACE_KEY};

const CASE_PARTS: [&str; 4] = [
    CASE_FILE,
    bundle::ASSERTIONS_FILE,
    "input",
    bundle::TESTS_FOLDER,
];

/// A folder that has one of these is meant as a case, a task or a suite, whole or not.
const MARKS: [&str; 6] = [
    CASE_FILE,
    SUITE_FILE,
    TASK_FILE,
    bundle::ASSERTIONS_FILE,
    "instruction.md",
    "task.yaml",
];
/// How many folders a case's id may have.
const MAX_DEPTH: usize = 8;
/// How deep a suite is searched for cases. It may be a whole repository.
const SEARCHED_IN_A_SUITE: usize = 4;

pub struct Case {
    /// Its path in the folder of cases. A row's is its suite's, and then its own id.
    pub id: String,
    /// Its folder, or its suite's.
    pub path: PathBuf,
    /// That path: absolute, with links resolved.
    pub real_path: PathBuf,
    pub is_task: bool,
    pub row: Option<Row>,
    files: OnceLock<Result<Listing, String>>,
    /// Its files, shared by its epochs, so that git is asked about it once.
    contents: OnceLock<Contents>,
}

impl Case {
    fn at(id: String, path: PathBuf, real_path: PathBuf) -> Self {
        Self {
            id,
            path,
            real_path,
            is_task: false,
            row: None,
            files: OnceLock::new(),
            contents: OnceLock::new(),
        }
    }

    /// Every one in the folder, by id. A suite's rows keep their own order.
    pub fn all_in(folder: &Path, grants: &Grants) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for found in Self::folders_in(folder)? {
            if !found.is_suite() {
                cases.push(found);
                continue;
            }
            let rows = Row::all_in(&found.path, grants)?;
            let own = rows.first().map(|(_, row)| row.suite.folders_of_rows());
            Self::refuse_cases_in(&found.path, &own.unwrap_or_default())?;
            cases.extend(rows.into_iter().map(|(id, row)| {
                let id = format!("{}/{id}", found.id)
                    .trim_start_matches('/')
                    .to_owned();
                Self {
                    row: Some(row),
                    ..Self::at(id, found.path.clone(), found.real_path.clone())
                }
            }));
        }
        Ok(cases)
    }

    fn is_suite(&self) -> bool {
        self.path.join(SUITE_FILE).symlink_metadata().is_ok()
    }

    /// Nothing looks for cases in a suite, so they would be passed over in silence. `own` are the
    /// folders of its rows, which may hold any file.
    pub fn refuse_cases_in(suite: &Path, own: &BTreeSet<String>) -> Result<()> {
        let may_hold_cases = |entry: &walkdir::DirEntry| {
            let inner = entry.path().strip_prefix(suite).unwrap_or(entry.path());
            let inner = inner.to_string_lossy();
            case_path(&inner).is_ok() && inner != RECORDINGS_FOLDER && !own.contains(&*inner)
        };
        let entries = WalkDir::new(suite)
            .min_depth(1)
            .max_depth(SEARCHED_IN_A_SUITE);
        let mut entries = entries.into_iter().filter_entry(may_hold_cases).flatten();
        let is_mark = |entry: &walkdir::DirEntry| match entry.file_name().to_str() {
            Some(SUITE_FILE) => entry.depth() > 1,
            name => matches!(name, Some(CASE_FILE | TASK_FILE)),
        };
        if let Some(mark) = entries.find(is_mark) {
            bail!(
                "a suite in {} would keep {} from running; give the suite a folder of its own",
                suite.display(),
                mark.path().display()
            );
        }
        Ok(())
    }

    /// One for each folder, a suite's too, by id.
    pub fn folders_in(folder: &Path) -> Result<Vec<Self>> {
        let whole = Self::at(String::new(), folder.to_owned(), paths::resolve(folder));
        if whole.is_suite() {
            return Ok(vec![whole]);
        }
        ensure!(
            !folder.join(CASE_FILE).exists() && !folder.join(TASK_FILE).exists(),
            "{} is one case; give the folder above it as --cases-dir, and its name as --case",
            folder.display()
        );
        let shown = folder.display();
        ensure!(
            !folder.is_file(),
            "{shown} is a file; give its folder as --cases-dir"
        );
        ensure!(
            !folder.join("suite.yml").exists(),
            "{shown} has a suite.yml; name it {SUITE_FILE}"
        );
        let unlisted = || format!("cannot list the cases in {shown}; set --cases-dir");
        folder.read_dir().with_context(unlisted)?;
        let mut cases = Self::beneath(folder, &whole.real_path, "");
        ensure!(
            !cases.is_empty(),
            "there are no cases in {shown}; `nexus init {shown}` writes a suite there"
        );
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
                ..Self::at(id, path.clone(), real_path)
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
        if let Some(row) = &self.row {
            return Ok(row.about());
        }
        if self.is_task {
            return harbor::about(&self.open()?);
        }
        let about: About = self.open()?.yaml(CASE_FILE, SMALL_FILE)?;
        Ok((
            about.description.unwrap_or_default(),
            about.tags.unwrap_or_default(),
        ))
    }

    pub fn suite(&self) -> Option<&Arc<Suite>> {
        self.row.as_ref().map(|row| &row.suite)
    }

    pub fn has_agent(&self, real_path: &Path) -> bool {
        match self.suite() {
            Some(suite) => suite.has_agent(real_path),
            None => self.real_path.join(bundle::CONFIG_FILE) == real_path,
        }
    }

    /// What it asks of a run, unless it is a task.
    pub fn case_files(&self) -> Result<CaseFiles> {
        match &self.row {
            Some(row) => row.files(),
            None => CaseFiles::read(&self.open()?),
        }
    }

    pub fn places(&self) -> Result<Places> {
        match &self.row {
            Some(row) => row.places(),
            None => Ok(Places::of_case(self.open()?)),
        }
    }

    /// A row's workspace and tests, by their keys. A case's are always in the same place.
    pub fn folders(&self) -> Result<BTreeMap<String, String>> {
        let Some(Places {
            workspace, tests, ..
        }) = self.row.as_ref().map(Row::places).transpose()?
        else {
            return Ok(BTreeMap::new());
        };
        let named = [(WORKSPACE_KEY, workspace), (TESTS_KEY, tests)].into_iter();
        Ok(named
            .filter_map(|(key, name)| Some((key.to_owned(), name?)))
            .collect())
    }

    /// All of its folder that bears on a trial. It is read once, however many trials there are.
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
        if let Some(row) = &self.row {
            return row.contents();
        }
        let files = self.files()?;
        let read =
            || Contents::of_files(files.clone()).found_in(self.real_path.clone(), Vec::new());
        Ok(self.contents.get_or_init(read).clone())
    }

    /// Changes with anything of its own that bears on its grade.
    pub fn identity(&self) -> Result<Contents> {
        self.row
            .as_ref()
            .map_or_else(|| self.contents(), Row::identity)
    }

    /// What would give the answer away, if a workspace or a grant held it. Links are resolved.
    pub fn secrets(&self) -> Vec<PathBuf> {
        if self.is_task {
            return vec![self.real_path.clone()];
        }
        if let Some(row) = &self.row {
            let tests = row.places().ok().and_then(|places| places.tests);
            let tests = tests.map(|name| paths::resolve(self.real_path.join(name)));
            return row.suite.files().into_iter().chain(tests).collect();
        }
        let parts = [
            RECORDINGS_FOLDER,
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

/// The suites that the cases are rows of, each once.
pub fn suites_of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<&'a Arc<Suite>> {
    let mut suites = Vec::from_iter(cases.into_iter().filter_map(Case::suite));
    suites.dedup_by(|one, other| Arc::ptr_eq(one, other));
    suites
}
