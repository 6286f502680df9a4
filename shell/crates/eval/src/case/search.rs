//! Finds the cases, tasks and suites in a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::paths;
use nexus_grants::Grants;
use nexus_record::bundle::{self, CASE_FILE};
use nexus_trial::{RECORDINGS_FOLDER, TASK_FILE};
use walkdir::WalkDir;

use super::Case;
use crate::case_id::{case_id, case_path};
use crate::suite::{Row, SUITE_FILE};

/// A folder that has one of these is meant as a case, a task or a suite, whole or not.
const MARKS: [&str; 6] = [
    CASE_FILE,
    SUITE_FILE,
    TASK_FILE,
    bundle::ASSERTIONS_FILE,
    "instruction.md",
    "task.yaml",
];
/// How deep a suite is searched for cases. It may be a whole repository.
const SEARCHED_IN_A_SUITE: usize = 4;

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
}
