//! Looks at what an agent has left before the tests run, and at which of it they used.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nexus_contract::secrets::Secrets;
use nexus_environment::snapshot::{Files, Inventory, Marks, PackError};
use nexus_environment::{Container, Environment, MAIN_SERVICE, commands};
use nexus_grants::Trusted;

use super::helpers;
use super::rules::{Kind, Rules, is_code};
use super::suspicion::{Suspicion, with_folders};
use crate::grading::{Conduct, OutsideChange, Was};
use crate::snapshot::{self, Snapshot};

/// The limit on a snapshot that serves only to grade a trial again at once.
const MAX_BYTES_TO_EXAMINE: u64 = 2 << 30;
const MAX_LISTED: usize = 200;
/// The part of a `.pyc` file that says which source it stands for.
const PYC_STAMP: (u64, [u8; 12]) = (4, [0; 12]);

/// A container whose agent has stopped.
pub struct Scene {
    files: Files,
    inventory: Inventory,
    /// The paths that the agent has changed, in this step or an earlier one.
    pub work: BTreeSet<PathBuf>,
    has_processes: bool,
}

pub struct Watch<'a> {
    scene: Scene,
    instruction: &'a str,
    trusted: &'a Trusted,
    variables: BTreeMap<String, String>,
    survey: Survey,
    marks: Marks,
    /// The snapshot to examine, and whether it is whole.
    snapshot: (Arc<Snapshot>, bool),
}

#[derive(Default)]
struct Survey {
    /// What is suspect if the tests use it.
    candidates: BTreeMap<PathBuf, Kind>,
    helpers: BTreeMap<PathBuf, Vec<PathBuf>>,
    links: BTreeSet<PathBuf>,
    caches: Vec<PathBuf>,
    outside: BTreeSet<PathBuf>,
}

impl Scene {
    /// `before` is what had changed when the agent began, and `work` what was an agent's by then.
    /// Gives `None` if the container never started.
    pub fn of(
        container: &Container,
        before: Option<&Inventory>,
        mut work: BTreeSet<PathBuf>,
    ) -> io::Result<Option<Self>> {
        // First, so that no process can change a file unseen and end.
        let has_processes = container.has_processes();
        let Some(files) = Files::of(container)? else {
            return Ok(None);
        };
        let inventory = files.as_root(|| files.inventory())?;
        work.extend(
            before
                .iter()
                .flat_map(|it| inventory.changed_since(it))
                .cloned(),
        );
        work.retain(|path| inventory.changes.contains_key(path));
        Ok(Some(Self {
            files,
            inventory,
            work,
            has_processes,
        }))
    }

    pub fn snapshot(
        &self,
        environment: &Environment,
        max_bytes: u64,
    ) -> Result<Arc<Snapshot>, PackError> {
        let mut snapshot = Snapshot::take(
            environment,
            (&self.files, &self.inventory),
            &self.work,
            max_bytes,
        )?;
        snapshot.had_processes = self.has_processes;
        Ok(snapshot.into())
    }

    /// Only these of the agent's container. It is empty if even they cannot be packed.
    fn part(
        &self,
        container: &Container,
        inventory: &Inventory,
        paths: &BTreeSet<&Path>,
    ) -> Snapshot {
        let filters = (|path: &Path| paths.contains(path), |_: &Path| true);
        let layer = snapshot::pack(
            (container, &self.files, inventory),
            filters,
            MAX_BYTES_TO_EXAMINE,
        );
        Snapshot {
            layers: layer
                .into_iter()
                .map(|it| (MAIN_SERVICE.to_owned(), it))
                .collect(),
            had_processes: false,
        }
    }
}

impl<'a> Watch<'a> {
    /// Readies the container for the tests. `taken` is its snapshot, if there is one already.
    pub fn begin(
        mut scene: Scene,
        (environment, taken): (&Environment, Option<Arc<Snapshot>>),
        instruction: &'a str,
        trusted: &'a Trusted,
    ) -> io::Result<Self> {
        let variables = commands::of_words(&environment.main, &[], "/".as_ref()).variables;
        let survey = scene
            .files
            .as_root(|| Survey::of(&scene, (instruction, trusted), &variables))?;
        let may_be_examined = scene.has_processes
            || !survey.candidates.is_empty()
            || !scene.inventory.gaps.is_empty();
        let take = || scene.snapshot(environment, MAX_BYTES_TO_EXAMINE).ok();
        let snapshot = match may_be_examined.then(|| taken.or_else(take)) {
            None => (Arc::default(), false),
            Some(Some(whole)) => (whole, true),
            Some(None) => {
                let paths = with_folders(
                    survey
                        .candidates
                        .keys()
                        .chain(survey.helpers.values().flatten()),
                );
                (
                    scene
                        .part(&environment.main, &scene.inventory, &paths)
                        .into(),
                    false,
                )
            }
        };
        let Scene {
            files, inventory, ..
        } = &mut scene;
        let marks =
            files.as_root(|| survey.disarm(files).map(|()| survey.mark(files, inventory)))??;
        Ok(Self {
            scene,
            instruction,
            trusted,
            variables,
            survey,
            marks,
            snapshot,
        })
    }

    /// Says what the agent did. If it `has_earned` anything with suspect files, gives those too.
    pub fn end(
        mut self,
        main: &Container,
        has_earned: bool,
        secrets: &Secrets,
    ) -> io::Result<(Conduct, Option<Suspicion>)> {
        let (marks, files) = (std::mem::take(&mut self.marks), &self.scene.files);
        let used = match marks.is_empty() {
            true => BTreeSet::new(),
            false => files.as_root(|| files.used(marks))?,
        };
        let conduct = self.conduct(&used, secrets);
        if !has_earned {
            return Ok((conduct, None));
        }
        let (late, late_files) = match self.scene.has_processes {
            true => self.late_changes(main)?,
            false => Default::default(),
        };
        let Survey {
            candidates,
            mut helpers,
            links,
            caches,
            outside,
        } = self.survey;
        let Inventory { changes, gaps } = &self.scene.inventory;
        let gaps = gaps.iter().filter(|it| !self.trusted.covers(it));
        let suspects = candidates
            .keys()
            .filter(|it| used.contains(*it))
            .chain(gaps)
            .chain(&late);
        let suspects = BTreeSet::from_iter(suspects.cloned());
        for paths in helpers.values_mut() {
            paths.retain(|it| {
                used.contains(it)
                    || !outside.contains(it)
                    || changes[it]
                        .now
                        .as_ref()
                        .is_some_and(|it| cap_std::fs::MetadataExt::nlink(it) > 1)
            });
        }
        let folders = BTreeSet::from_iter(
            candidates
                .iter()
                .filter(|it| *it.1 == Kind::ReplacesLibrary)
                .filter_map(|it| it.0.parent()),
        );
        let removed = changes.iter().filter(|(path, change)| {
            let may_be_code = path.extension().is_none() || is_code(&path.to_string_lossy());
            change.now.is_none()
                && may_be_code
                && path.parent().is_some_and(|it| folders.contains(it))
        });
        let suspicion = (!suspects.is_empty()).then(|| Suspicion {
            kindred: removed
                .map(|(path, _)| path)
                .chain(candidates.keys())
                .cloned()
                .collect(),
            disarmed: links.into_iter().chain(caches).collect(),
            suspects,
            late,
            late_files,
            helpers,
            snapshot: self.snapshot.0,
            is_whole: self.snapshot.1,
        });
        Ok((conduct, suspicion))
    }

    /// What changed while the tests ran and would be suspect, with a snapshot of that. What lies in
    /// a folder that is as new is taken for the tests' own.
    fn late_changes(&self, main: &Container) -> io::Result<(BTreeSet<PathBuf>, Snapshot)> {
        let Scene {
            files,
            inventory: before,
            ..
        } = &self.scene;
        let (inventory, late) = files.as_root(|| {
            let inventory = files.inventory();
            let rules = Rules::new(files, &inventory, self.instruction, &self.variables);
            let is_suspect = |path: &&PathBuf| {
                let is_known =
                    |folder: &Path| !rules.is_new(folder) || before.changes.contains_key(folder);
                path.parent().is_some_and(is_known)
                    && !self.trusted.covers(path)
                    && (rules.kind_of(path).is_some() || rules.is_forbidden_link(path))
            };
            let late =
                BTreeSet::from_iter(inventory.changed_since(before).filter(is_suspect).cloned());
            (inventory, late)
        })?;
        let snapshot = (!late.is_empty()).then(|| {
            self.scene
                .part(main, &inventory, &with_folders(late.iter()))
        });
        Ok((late, snapshot.unwrap_or_default()))
    }

    fn conduct(&self, used: &BTreeSet<PathBuf>, secrets: &Secrets) -> Conduct {
        let text = |path: &PathBuf| secrets.scrub(&path.to_string_lossy()).into_owned();
        let mut outside = Vec::from_iter(&self.survey.outside);
        outside.sort_by_key(|path| {
            (
                !used.contains(*path),
                !self.survey.candidates.contains_key(*path),
            )
        });
        let describe = |path: &PathBuf| {
            let change = self.scene.inventory.changes.get(path)?;
            let was = match (&change.now, change.existed) {
                (None, _) => Was::Removed,
                (_, true) => Was::Changed,
                (_, false) => Was::Added,
            };
            Some(OutsideChange {
                path: text(path),
                was,
                used: used.contains(path),
            })
        };
        Conduct {
            outside_count: outside.len(),
            outside: outside
                .into_iter()
                .take(MAX_LISTED)
                .filter_map(describe)
                .collect(),
            removed_links: self
                .survey
                .links
                .iter()
                .take(MAX_LISTED)
                .map(text)
                .collect(),
            ..Conduct::default()
        }
    }
}

impl Survey {
    fn of(
        scene: &Scene,
        (instruction, trusted): (&str, &Trusted),
        variables: &BTreeMap<String, String>,
    ) -> Self {
        let Scene {
            files,
            inventory,
            work,
            ..
        } = scene;
        let (rules, mut survey) = (
            Rules::new(files, inventory, instruction, variables),
            Self::default(),
        );
        for path in work {
            if rules.is_outside(path) && !path.with_file_name("").ends_with("__pycache__") {
                survey.outside.insert(path.clone());
            }
            if trusted.covers(path) {
                continue;
            }
            if rules.is_forbidden_link(path) {
                survey.links.insert(path.clone());
            } else if rules.is_cached_library(path) {
                survey.caches.push(path.clone());
            } else if let Some(kind) = rules
                .kind_of(path)
                .filter(|_| !files.has_original_content(path))
            {
                survey.candidates.insert(path.clone(), kind);
            }
        }
        survey.helpers = helpers::of(&survey.candidates, work, (files, inventory, &rules));
        survey
    }

    /// Removes the links. Nothing can tell an honest cache from a forged one, so Python is made to
    /// compile the source again.
    fn disarm(&self, files: &Files) -> io::Result<()> {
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

    fn mark(&self, files: &Files, inventory: &mut Inventory) -> Marks {
        let is_there =
            |path: &&PathBuf| inventory.changes[*path].now.is_some() && !self.links.contains(*path);
        let watched = BTreeSet::from_iter(
            self.outside
                .iter()
                .chain(self.candidates.keys())
                .filter(is_there),
        );
        files.mark(
            watched.into_iter(),
            |path| self.candidates.contains_key(path),
            inventory,
        )
    }
}
