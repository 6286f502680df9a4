//! Whether this machine, under these grants, can grade a task at all.
//!
//! A connection that was denied, or a change of user that was faked, may be why a reward is wrong. But
//! an agent can cause either on purpose. So the task's own reference solution is tried, or else no
//! work, and only what happens then makes the task's trials errors that are left out.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use nexus_base::{Cause, Failure, failure, signals};
use nexus_environment::users;
use nexus_grants::Grants;
use nexus_record::Keep;
use nexus_record::connections::Phase;

use super::container::TaskHost;
use super::task::HarborTask;
use super::trial::{Worker, spec};
use crate::driver;
use crate::record::TrialRecord;

/// What is known of one task. Each try is made once, whichever trial needs it first.
#[derive(Default)]
pub struct Soundness {
    reference: Try,
    untouched: Try,
    flaw: OnceLock<Failure>,
}

/// It gives the flaw that it showed, if any. An error is a fault of the machine's.
type Try = OnceLock<Result<Option<Failure>, Failure>>;

impl Soundness {
    /// Why all the task's trials are errors, if they are.
    pub fn flaw(&self) -> Option<&Failure> {
        self.flaw.get()
    }

    /// Fails if the trial would be paid for in vain.
    pub fn before_trial(&self, host: &TaskHost, task: &HarborTask, worker: Worker) -> Result<()> {
        if matches!(worker, Worker::Engine(_)) && is_any_fake_a_flaw(host) {
            self.try_with(&self.reference, host, task, Worker::Solution)?;
        }
        self.flaw()
            .map_or(Ok(()), |flaw| Err(flaw.cause.error(&flaw.message)))
    }

    /// Makes the trial an error if its reward cannot be trusted.
    pub fn after_trial(
        &self,
        host: &TaskHost,
        task: &HarborTask,
        record: &mut TrialRecord,
    ) -> Result<()> {
        if record.error.is_some() {
            return Ok(());
        }
        let flaw = flaw_in(record, &host.settings.grants);
        let is_by_others = record.fakes.iter().any(|(phase, _)| *phase != Phase::Agent);
        match flaw.clone() {
            Some(flaw) if record.by_oracle => drop(self.flaw.set(flaw)),
            Some(_) => {
                self.try_with(&self.reference, host, task, Worker::Solution)?;
                if self.flaw().is_none() && is_by_others && is_any_fake_a_flaw(host) {
                    self.try_with(&self.untouched, host, task, Worker::Nobody)?;
                }
            }
            None => {}
        }
        if let Some(flaw) = self.flaw() {
            (record.error, record.cause) = (Some(flaw.message.clone()), Some(flaw.cause));
        } else if !host.settings.grants.one_user && !record.reward().0.pass {
            record.doubt = record.remark_on_users();
        }
        Ok(())
    }

    fn try_with(
        &self,
        slot: &Try,
        host: &TaskHost,
        task: &HarborTask,
        worker: Worker,
    ) -> Result<()> {
        let flaw = slot.get_or_init(|| attempt(host, task, worker)).clone()?;
        // With no work, tests that the solution satisfies may well be denied something.
        let counts =
            |flaw: &Failure| matches!(worker, Worker::Solution) || flaw.cause == Cause::Setup;
        if let Some(flaw) = flaw.filter(counts) {
            drop(self.flaw.set(flaw));
        }
        Ok(())
    }
}

/// With one id, a fake can earn a reward as well as lose one.
fn is_any_fake_a_flaw(host: &TaskHost) -> bool {
    !host.settings.grants.one_user && users::has_one_id()
}

/// What would be wrong with the task, if its reference solution had given this record.
fn flaw_in(record: &TrialRecord, grants: &Grants) -> Option<Failure> {
    let falls_short = !record.reward().0.pass;
    let matters = !grants.one_user && (falls_short || users::has_one_id());
    let of_users = record
        .remark_on_users()
        .filter(|_| matters)
        .map(|it| (Cause::Setup, it));
    let denied = record
        .connections
        .iter()
        .find(|it| it.phase != Phase::Agent && it.outcome.lacked_grant());
    let of_network = denied
        .filter(|_| falls_short)
        .map(|it| (Cause::MissingGrant, it.to_string()));
    let (cause, remark) = of_users.or(of_network)?;
    Some(Failure::new(
        cause,
        format!("the task cannot be graded here, since {remark}"),
    ))
}

/// Runs the task with no model. A solution that cannot be run is as none.
fn attempt(host: &TaskHost, task: &HarborTask, worker: Worker) -> Result<Option<Failure>, Failure> {
    let _span = tracing::debug_span!("try").entered();
    let mut settings = host.settings.clone();
    // What the solution wrote to a grant, the agent would find there.
    let mut grants = Grants::clone(&settings.grants);
    grants.read.append(&mut grants.write);
    (settings.grants, settings.keep) = (Arc::new(grants), Keep::No);
    let host = TaskHost {
        settings: &settings,
        ..*host
    };
    let Ok((trial, _)) = spec(&host, task, worker).or_else(|_| spec(&host, task, Worker::Nobody))
    else {
        return Ok(None);
    };
    let record = driver::run(trial);
    let fault = record
        .fault
        .as_ref()
        .and_then(|error| Some((failure::cause_of(error)?, error)));
    match (fault, signals::caught()) {
        (_, Some(signal)) => Err(Failure::new(Cause::Signal, format!("stopped by {signal}"))),
        (Some((Cause::Host, error)), _) => Err(Failure::new(Cause::Host, format!("{error:#}"))),
        _ => Ok(flaw_in(&record, &settings.grants)),
    }
}
