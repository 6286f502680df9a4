//! Lets a person into a trial's environment.

use anyhow::{Context, Result, bail};
use nexus_base::{signals, stderr};
use nexus_container::protocol::Status;
use nexus_environment::{Actor, checks, commands};

use crate::actions::Performer;
use crate::fork::Fork;
use crate::profile;
use crate::snapshot::Snapshot;
use crate::spec::{SOLUTION_PLACE, Subfolder, TrialSpec, Verifier};
use crate::verify::script;

const BEST_SHELL: [&str; 3] = [
    "/bin/sh",
    "-c",
    "command -v bash >/dev/null && exec bash; exec sh",
];

pub struct Visit<'a> {
    /// The index of the step.
    pub step: usize,
    /// What to start from, if not the step's beginning.
    pub snapshot: Option<Snapshot>,
    pub with_tests: bool,
    pub solution: Option<Subfolder>,
    /// With no words, a shell.
    pub command: &'a [String],
}

/// Gives the command's exit status.
pub fn open(spec: &TrialSpec, visit: Visit) -> Result<i32> {
    let step = spec.steps.get(visit.step).context("it has no such step")?;
    let fork = Fork::of(spec, step);
    let mut environment = match &visit.snapshot {
        Some(snapshot) => fork.restored(snapshot, |_| true)?.0,
        None => fork.untouched()?,
    };
    let main = &mut environment.main;
    if let Some(solution) = &visit.solution {
        Performer::new(main, &spec.settings).upload(solution, SOLUTION_PLACE.as_ref())?;
    }
    match step.verifier.as_ref().filter(|_| visit.with_tests) {
        Some(Verifier::Script(verifier)) if verifier.separate.is_some() => {
            bail!("its tests run in an environment of their own; leave out --with-tests")
        }
        Some(Verifier::Script(verifier)) => drop(script::begin(verifier, main)?),
        Some(Verifier::Assertions(verifier)) => {
            let tests = verifier.open_tests()?;
            checks::begin(main, Actor::default(), tests.as_slice(), None)?;
        }
        None if spec.startup.is_some() => profile::read(main)?,
        None => {}
    }
    let shell = BEST_SHELL.map(String::from);
    let words = if visit.command.is_empty() {
        &shell
    } else {
        visit.command
    };
    let status = commands::attach(main, words);
    if let Some(number) = signals::caught_number() {
        return Ok(128 + number);
    }
    match status? {
        Status::Exited(code) => Ok(code),
        Status::NotStarted(cause) => {
            stderr::error(cause);
            Ok(127)
        }
        Status::OverQuota(quota) => bail!("the command was ended, since it passed {quota}"),
    }
}
