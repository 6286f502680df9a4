//! One row of a suite, as the parts of a case.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Cause, Warnings, fingerprint};
use nexus_contract::json;
use nexus_grading::Assertions;
use nexus_grants::Grants;
use nexus_trial::{CaseFiles, Contents, Places};

use super::file::{SUITE_FILE, TESTS_KEY, WORKSPACE_KEY};
use super::folder::Suite;
use super::template::Cells;
use crate::case_id::case_path;

/// Leaves room for an extension in a file's name.
const MAX_ID_BYTES: usize = 200;

pub struct Row {
    pub suite: Arc<Suite>,
    index: usize,
}

impl Row {
    /// Those of the suite in this folder, each with its id, in the dataset's order.
    pub fn all_in(path: &Path, grants: &Grants) -> Result<Vec<(String, Self)>> {
        let (suite, mut seen) = (Arc::new(Suite::load(path, grants)?), HashMap::new());
        let identified = (0..suite.rows.len()).map(|index| {
            let suite = Arc::clone(&suite);
            let row = Self { suite, index };
            let id = row.id();
            Self::verify_id(&id).with_context(|| row.place())?;
            // Some file systems would give two such ids one recording.
            if let Some(first) = seen.insert(id.to_lowercase(), index) {
                let first = row.suite.rows[first].position;
                bail!(
                    "{}: the id {id:?} is that of {first} too; give each row its own",
                    row.place()
                );
            }
            Ok((id, row))
        });
        identified.collect()
    }

    fn cells(&self) -> Cells<'_> {
        self.suite.cells(self.index)
    }

    /// Where it is, for a message.
    fn place(&self) -> String {
        let Suite { dataset, rows, .. } = &*self.suite;
        format!("{}, {}", dataset.display(), rows[self.index].position)
    }

    /// Its id in its suite.
    pub fn id(&self) -> String {
        match &self.suite.file.id {
            Some(template) => self.cells().text(template).trim().to_owned(),
            None => (self.index + 1).to_string(),
        }
    }

    fn verify_id(id: &str) -> Result<()> {
        ensure!(!id.is_empty(), "its id is empty; fill it in");
        ensure!(
            file_name(id).len() <= MAX_ID_BYTES
                && !id.contains(char::is_control)
                && case_path(id).is_ok_and(|path| path == id),
            "the id {:?} cannot name a file; give one line of up to {MAX_ID_BYTES} bytes, in which no part starts with `.` or `_`",
            nexus_base::clip(id)
        );
        Ok(())
    }

    /// Its description and its tags.
    pub fn about(&self) -> (String, Vec<String>) {
        let (file, cells) = (&self.suite.file, self.cells());
        let lists = Vec::from_iter(file.tags.iter().map(|it| cells.text(it)));
        let tags = lists.iter().flat_map(|it| it.split(',')).map(str::trim);
        (
            cells.text(file.description.as_deref().unwrap_or_default()),
            tags.filter(|it| !it.is_empty()).map(String::from).collect(),
        )
    }

    /// An empty turn is left out, so that rows may differ in how many they have.
    pub fn inputs(&self) -> Result<Vec<String>> {
        let turns = self
            .suite
            .file
            .inputs
            .iter()
            .map(|it| self.cells().text(it));
        let turns = Vec::from_iter(turns.filter(|turn| !turn.trim().is_empty()));
        ensure!(!turns.is_empty(), "{}: its input is empty", self.place());
        Ok(turns)
    }

    pub fn places(&self) -> Result<Places> {
        let Suite { file, folder, .. } = &*self.suite;
        let existing = |key, template: &Option<String>| {
            let Some(name) = self.cells().folder_name(key, template.as_deref())? else {
                return Ok(None);
            };
            let missing = || {
                format!(
                    "`{key}` names {}, which is not there",
                    folder.path().join(&name).display()
                )
            };
            folder.dir(&name)?.with_context(missing)?;
            anyhow::Ok(Some(name))
        };
        Ok(Places {
            workspace: existing(WORKSPACE_KEY, &file.workspace)?,
            tests: existing(TESTS_KEY, &file.tests)?,
            folder: folder.clone(),
        })
    }

    pub fn files(&self) -> Result<CaseFiles> {
        let read = || {
            let lists = self.cells().assertions(&self.suite.file.assertions)?;
            let warnings = match self.index {
                0 => Warnings::new(Some(SUITE_FILE)),
                _ => Warnings::silent(),
            };
            Assertions::of_tree(lists, SUITE_FILE, warnings)
        };
        let invalid = |error| {
            let Cells { columns, cells } = self.cells();
            let empty = columns
                .iter()
                .zip(cells)
                .filter(|(_, cell)| cell.is_empty());
            let remarks =
                String::from_iter(empty.map(|(name, _)| format!("; the row's `{name}` is empty")));
            Cause::InvalidCheck.error(format!("{error:#}{remarks}"))
        };
        let assertions = read().map_err(invalid)?;
        CaseFiles::new(assertions, None, self.places()?, SUITE_FILE)
    }

    /// Those of its workspace and its tests.
    pub fn contents(&self) -> Result<Contents> {
        self.suite.contents_of(&self.places()?)
    }

    /// Changes with anything of its own that bears on its grade.
    pub fn identity(&self) -> Result<Contents> {
        let assertions = self.cells().assertions(&self.suite.file.assertions)?;
        let (files, assertions) = (self.contents()?, serde_yaml::to_string(&assertions)?);
        let all = json::to_text(&(files.digest(), self.inputs()?, assertions));
        Ok(Contents::of_digest(fingerprint::<16>(&all)))
    }
}

/// A row's id as a path that Windows can check out too.
pub fn file_name(id: &str) -> String {
    let escaped = |letter: char| match letter {
        '"' | '%' | '*' | ':' | '<' | '>' | '?' | '\\' | '|' => {
            format!("%{:02X}", u32::from(letter))
        }
        _ => letter.to_string(),
    };
    id.chars().map(escaped).collect()
}
