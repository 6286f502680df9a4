//! Grades again a step whose tests used suspect files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nexus_base::{Cause, failure, signals};
use nexus_environment::Environment;

use crate::fork::{Fork, Grade};
use crate::grading::Finding;
use crate::record::StepRecord;
use crate::snapshot::Snapshot;
use crate::spec::ChangedPaths;

type Paths = BTreeSet<PathBuf>;

pub struct Suspicion {
    /// The suspect files that the tests used.
    pub(super) suspects: Paths,
    /// Those of them that changed while the tests ran, and what they held then. A process of the
    /// agent's may have done that.
    pub(super) late: Paths,
    pub(super) late_files: Snapshot,
    /// What is left out with them: those that were not used and could take their place, and the
    /// removal of code beside them, which a new version of a package brings.
    pub(super) kindred: Paths,
    /// What the tests never saw as the snapshot has it.
    pub(super) disarmed: Paths,
    pub(super) helpers: BTreeMap<PathBuf, Vec<PathBuf>>,
    pub(super) snapshot: Arc<Snapshot>,
    /// If not, the snapshot has only the suspects and their helpers.
    pub(super) is_whole: bool,
}

impl Suspicion {
    /// Gives the finding, and the files that it is about.
    pub fn examine(
        &self,
        fork: Fork,
        step: &StepRecord,
        reference: impl FnOnce() -> Result<Arc<ChangedPaths>>,
    ) -> Result<(Finding, Paths)> {
        let _span = tracing::debug_span!("tampering").entered();
        let earns = |environment: Result<Environment>| match environment
            .and_then(|it| fork.grade(it, step))
        {
            Err(error)
                if failure::cause_of(&error) == Some(Cause::Host)
                    || signals::caught().is_some() =>
            {
                Err(error)
            }
            grade => Ok(grade.is_ok_and(|it| it.reaches(&Grade::of(step)))),
        };
        let earns_without = |accepted: &Paths| {
            let is_doubted = |path: &Path| self.kindred.contains(path) && !accepted.contains(path);
            let is_wanted = |path: &Path| !is_doubted(path) && !self.disarmed.contains(path);
            anyhow::Ok(
                self.is_whole && earns(fork.restored(&self.snapshot, is_wanted).map(|it| it.0))?,
            )
        };
        if earns_without(&Paths::new())? {
            return Ok((Finding::PassesWithout, self.suspects.clone()));
        }
        let reference = reference()?;
        let is_shared = |path: &&PathBuf| match self.late.contains(*path) {
            true => reference.by_anyone.contains(*path),
            false => reference.by_work.contains(*path),
        };
        let (shared, own): (Vec<_>, Vec<_>) = self.suspects.iter().partition(is_shared);
        let shares_work = shared.iter().any(|it| !self.late.contains(*it));
        if own.is_empty() || shares_work && earns_without(&reference.by_work)? {
            return Ok((
                Finding::LikeReference,
                shared.into_iter().cloned().collect(),
            ));
        }
        let own = Paths::from_iter(own.into_iter().cloned());
        let is_enough = earns(self.with_only(&own, fork))? && !earns(fork.untouched())?;
        Ok((
            if is_enough {
                Finding::Tampered
            } else {
                Finding::Dependent
            },
            own,
        ))
    }

    fn with_only(&self, suspects: &Paths, fork: Fork) -> Result<Environment> {
        let helpers = suspects.iter().filter_map(|it| self.helpers.get(it));
        let wanted = with_folders(suspects.iter().chain(helpers.flatten()));
        let mut environment = fork.untouched()?;
        for snapshot in [&*self.snapshot, &self.late_files] {
            snapshot.restore_main(&mut environment.main, |path| wanted.contains(path))?;
        }
        Ok(environment)
    }
}

/// These paths, and the folders that lead to them.
pub(super) fn with_folders<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<&'a Path> {
    paths.flat_map(|path| path.ancestors()).collect()
}
