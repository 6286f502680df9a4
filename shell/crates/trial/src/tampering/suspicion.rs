//! Grades again a step whose tests used suspect files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nexus_base::{Cause, failure, signals};
use nexus_environment::Environment;
use nexus_environment::snapshot::can_hold;
use nexus_grading::Finding;

use super::late::Late;
use super::loaders::is_start_up_file;
use super::rules::Kind;
use super::survey::Survey;
use crate::fork::{Fork, Grade};
use crate::record::StepRecord;
use crate::snapshot::{Paths, Snapshot, with_folders};

pub struct Suspicion {
    /// The suspect files from before the tests that they used.
    pub(super) suspects: Paths,
    /// What is left out with those.
    pub(super) kindred: Paths,
    pub(super) survey: Survey,
    pub(super) late: Late,
    pub(super) left: Left,
}

/// As much of what the agent left as could be packed.
pub enum Left {
    Whole(Arc<Snapshot>),
    /// With their helpers.
    Candidates(Snapshot),
    Nothing,
}

/// The step that is examined.
struct Trial<'a> {
    fork: Fork<'a>,
    step: &'a StepRecord,
}

impl Suspicion {
    /// Gives the finding, with the files that it is about. `reference` gives the paths that the
    /// reference solution changes.
    pub fn examine(
        &self,
        fork: Fork,
        step: &StepRecord,
        reference: impl FnOnce() -> Result<Arc<Paths>>,
    ) -> Result<(Finding, Paths)> {
        let _span = tracing::debug_span!("tampering").entered();
        let trial = Trial { fork, step };
        if self.earns_without(&Paths::new(), &trial)? {
            return Ok((Finding::PassesWithout, self.suspects.clone()));
        }
        let reference = if self.suspects.is_empty() {
            Arc::default()
        } else {
            reference()?
        };
        let (shared, mut own) = (&self.suspects & &reference, &self.suspects - &reference);
        let mut is_free = None;
        if !self.late.is_empty() {
            let (earns, untouched) = trial.test(fork.untouched())?;
            own.append(&mut self.late.unlike(untouched.as_ref().map(|it| &it.main)));
            is_free = Some(earns);
        }
        if own.is_empty() || !shared.is_empty() && self.earns_without(&reference, &trial)? {
            return Ok((Finding::LikeReference, shared));
        }
        let may_be_work = |path: &PathBuf| {
            self.survey.candidates.get(path) == Some(&Kind::MayBeWork)
                || reference.iter().any(|it| serve_alike(it, path))
        };
        if own.iter().all(may_be_work) {
            return Ok((Finding::Dependent, own));
        }
        let Some(with_only) = self.with_only(&own, fork) else {
            return Ok((Finding::Unchecked, own));
        };
        let is_free = || is_free.map_or_else(|| trial.earns(fork.untouched()), Ok);
        let is_enough = trial.earns(with_only)? && !is_free()?;
        Ok((
            if is_enough {
                Finding::Tampered
            } else {
                Finding::Dependent
            },
            own,
        ))
    }

    /// Whether a process was left running, which no other try has.
    pub fn had_processes(&self) -> bool {
        matches!(&self.left, Left::Whole(snapshot) if snapshot.had_processes)
    }

    fn earns_without(&self, accepted: &Paths, trial: &Trial) -> Result<bool> {
        let Left::Whole(snapshot) = &self.left else {
            return Ok(false);
        };
        let unwanted = &(&self.kindred - accepted) | &self.survey.disarmed();
        let restored = trial
            .fork
            .restored(snapshot, |path| !unwanted.contains(path));
        trial.earns(restored.map(|(environment, _)| environment))
    }

    /// The untouched environment with these and their helpers, or `None` if they were not all packed.
    fn with_only(&self, suspects: &Paths, fork: Fork) -> Option<Result<Environment>> {
        let helpers = suspects.iter().filter_map(|it| self.survey.helpers.get(it));
        let wanted = with_folders(suspects.iter().chain(helpers.flatten()));
        let early = match &self.left {
            Left::Whole(snapshot) => Some(&**snapshot),
            Left::Candidates(snapshot) => Some(snapshot),
            Left::Nothing => None,
        };
        let is_packed = |path: &PathBuf| match self.late.contains(path) {
            true => self.late.snapshot.is_some(),
            false => early.is_some(),
        };
        let make = || {
            let mut environment = fork.untouched()?;
            for snapshot in early.into_iter().chain(&self.late.snapshot) {
                snapshot
                    .restore_main(&mut environment.main, |path: &Path| wanted.contains(path))?;
            }
            Ok(environment)
        };
        (suspects.iter().all(is_packed) && wanted.iter().all(|it| can_hold(it))).then(make)
    }
}

impl Trial<'_> {
    fn earns(&self, environment: Result<Environment>) -> Result<bool> {
        Ok(self.test(environment)?.0)
    }

    /// Says whether the tests give as much there as they gave the step. The agent's files may be why
    /// they give nothing, so only a fault of the machine is an error.
    fn test(&self, environment: Result<Environment>) -> Result<(bool, Option<Environment>)> {
        let (grade, environment) = match environment {
            Ok(mut it) => (self.fork.grade(&mut it, self.step), Some(it)),
            Err(error) => (Err(error), None),
        };
        match grade {
            Err(error)
                if failure::cause_of(&error) == Some(Cause::Host)
                    || signals::caught().is_some() =>
            {
                Err(error)
            }
            grade => Ok((
                grade.is_ok_and(|it| it.reaches(&Grade::of(self.step))),
                environment,
            )),
        }
    }
}

/// Whether they are two ways to do one thing: one program in two folders, or two start-up files.
fn serve_alike(one: &Path, other: &Path) -> bool {
    one.file_name() == other.file_name() && one.extension().is_none()
        || is_start_up_file(one) && is_start_up_file(other)
}
