//! A case of ours, a Harbor task, or a suite's row.

mod search;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use nexus_base::{Folder, Listing, SMALL_FILE, paths};
use nexus_record::bundle::{self, About, CASE_FILE};
use nexus_trial::formats::harbor;
use nexus_trial::{CaseFiles, Contents, Places, RECORDINGS_FOLDER};

use crate::suite::{Row, Suite, TESTS_KEY, WORKSPACE_KEY};

const CASE_PARTS: [&str; 4] = [
    CASE_FILE,
    bundle::ASSERTIONS_FILE,
    "input",
    bundle::TESTS_FOLDER,
];

/// How many folders a case's id may have.
const MAX_DEPTH: usize = 8;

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
