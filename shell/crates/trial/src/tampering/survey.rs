//! Sorts an agent's files before the tests run, and takes away what needs no trial to be refused.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use nexus_contract::secrets::Secrets;
use nexus_environment::snapshot::{Files, Marks};
use nexus_grading::{Conduct, OutsideChange, Was};

use super::helpers;
use super::names::{is_code, is_outside, source_of};
use super::rules::{Brief, Kind, Rules};
use crate::snapshot::{Paths, Scene};

const MAX_LISTED: usize = 200;
/// Where a `.pyc` file says which source it stands for, and a time and a size that no source has.
const PYC_STAMP: (u64, [u8; 12]) = (4, [0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255]);

#[derive(Default)]
pub struct Survey {
    /// What is suspect if the tests use it.
    pub candidates: BTreeMap<PathBuf, Kind>,
    pub helpers: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// Links into the tests.
    links: Paths,
    /// What Python has compiled of files that are suspect, or are not the agent's.
    caches: Paths,
    outside: Paths,
}

impl Survey {
    pub fn of(scene: &Scene, brief: &Brief) -> Self {
        let (rules, mut survey) = (Rules::new(scene, brief), Self::default());
        for path in &scene.work {
            if is_outside(path, &scene.files.workdir)
                && !path.with_file_name("").ends_with("__pycache__")
            {
                survey.outside.insert(path.clone());
            }
            if brief.trusted.covers(path) {
                continue;
            }
            if rules.is_forbidden_link(path) {
                survey.links.insert(path.clone());
            } else if rules.is_cached_library(path) {
                survey.caches.insert(path.clone());
            } else if let Some(kind) = rules.kind_of(path)
                && !scene.files.has_original_content(path)
            {
                survey.candidates.insert(path.clone(), kind);
            }
        }
        let is_of_candidate =
            |path: &&PathBuf| source_of(path).is_some_and(|it| survey.candidates.contains_key(&it));
        survey
            .caches
            .extend(scene.work.iter().filter(is_of_candidate).cloned());
        survey.helpers = helpers::of(&survey.candidates, scene);
        survey
    }

    /// Removes the links. Nothing can tell an honest cache from a forged one, so Python is made to
    /// compile the source again.
    pub fn disarm(&self, files: &Files) -> io::Result<()> {
        let is_spoilt = |path: &&PathBuf| files.overwrite(path, PYC_STAMP.0, &PYC_STAMP.1).is_ok();
        let mut doomed = self
            .caches
            .iter()
            .filter(|it| !is_spoilt(it))
            .chain(&self.links);
        doomed.try_for_each(|path| match files.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io::Error::other(
                format!("cannot remove {}: {error}", path.display()),
            )),
            _ => Ok(()),
        })
    }

    /// What the tests never see as a snapshot has it.
    pub fn disarmed(&self) -> Paths {
        &self.links | &self.caches
    }

    pub fn mark(&self, scene: &Scene) -> Marks {
        let is_there =
            |path: &&PathBuf| scene.inventory.now(path).is_some() && !self.links.contains(*path);
        let inside = self
            .candidates
            .keys()
            .filter(|it| !self.outside.contains(*it));
        let compiled = scene
            .work
            .iter()
            .filter(|it| source_of(it).is_some_and(|it| self.outside.contains(&it)));
        let watched = self
            .outside
            .iter()
            .chain(inside)
            .chain(compiled)
            .filter(is_there);
        scene
            .files
            .mark(watched, |path| self.candidates.contains_key(path))
    }

    /// The candidates, used or not, since one could take another's place; and the code that was removed
    /// beside them, as by a new version of a package.
    pub fn kindred(&self, scene: &Scene) -> Paths {
        let libraries = self
            .candidates
            .iter()
            .filter(|(_, kind)| **kind == Kind::ReplacesLibrary);
        let folders = Paths::from_iter(libraries.map(|(path, _)| path.with_file_name("")));
        let removed = scene.work.iter().filter(|path| {
            let may_be_code = path.extension().is_none() || is_code(&path.to_string_lossy());
            may_be_code
                && scene.inventory.now(path).is_none()
                && folders.contains(&path.with_file_name(""))
        });
        removed.chain(self.candidates.keys()).cloned().collect()
    }

    /// Keeps only the helpers that the tests may have used.
    pub fn drop_idle_helpers(&mut self, used: &Paths) {
        for paths in self.helpers.values_mut() {
            paths.retain(|it| used.contains(it) || !self.outside.contains(it));
        }
    }

    pub fn conduct(&self, scene: &Scene, used: &Paths, secrets: &Secrets) -> Conduct {
        let text = |path: &PathBuf| secrets.scrub(&path.to_string_lossy()).into_owned();
        let mut outside = Vec::from_iter(&self.outside);
        outside.sort_by_cached_key(|it| (!used.contains(*it), !self.candidates.contains_key(*it)));
        let describe = |path: &PathBuf| {
            let change = scene.inventory.changes.get(path)?;
            let was = match (&change.now, change.existed) {
                (None, _) => Was::Removed,
                (_, true) => Was::Changed,
                (_, false) => Was::Added,
            };
            let (path, used) = (text(path), used.contains(path));
            Some(OutsideChange { path, was, used })
        };
        Conduct {
            outside_count: outside.len(),
            outside: Vec::from_iter(outside.into_iter().take(MAX_LISTED).filter_map(describe)),
            removed_links: self.links.iter().take(MAX_LISTED).map(text).collect(),
            ..Conduct::default()
        }
    }
}
