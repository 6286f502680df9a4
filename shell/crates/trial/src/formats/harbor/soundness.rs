//! Whether this machine, under these grants, can grade a task at all.
//!
//! A connection or a model that was denied, or a change of user that was faked, may be why a reward is wrong. But
//! an agent can cause either on purpose. So the task's own reference solution is tried, or else no
//! work, and only what happens then makes the task's trials errors that are left out.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use nexus_base::{Cause, Failure, failure, signals};
use nexus_environment::users;
use nexus_grants::Grants;
use nexus_record::connections::Phase;

use super::container::TaskHost;
use super::task::HarborTask;
use super::trial::{Worker, spec};
use crate::driver;
use crate::record::{StepRecord, TrialRecord};
use crate::snapshot::Paths;
use crate::spec::TrialSpec;

/// What is known of one task. Each try is made once, whichever trial needs it first.
#[derive(Default)]
pub struct Soundness {
    reference: Try,
    untouched: Try,
    flaw: OnceLock<Failure>,
}

/// An error is a fault of the machine's.
type Try = OnceLock<Result<Findings, Failure>>;

/// What a record would say of its task, if it were the reference solution's.
#[derive(Clone, Default)]
struct Findings {
    of_users: Option<Failure>,
    of_network: Option<Failure>,
    /// An agent may change these paths as well.
    changed: Arc<Paths>,
}

impl Soundness {
    /// Why all the task's trials are errors, if they are.
    pub fn flaw(&self) -> Option<&Failure> {
        self.flaw.get()
    }

    /// Fails if the trial would be paid for in vain.
    pub fn before_trial(&self, host: &TaskHost, task: &HarborTask, worker: Worker) -> Result<()> {
        if matches!(worker, Worker::Agent(..)) && is_any_fake_a_flaw(host) {
            self.adopt(self.of_reference(host, task)?.of_users);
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
        let own = Findings::of(record, &host.settings.grants);
        if record.by_oracle {
            self.adopt(own.of_users.or(own.of_network));
        } else if own.of_users.is_some() || own.of_network.is_some() {
            let Findings {
                of_users,
                of_network,
                ..
            } = self.of_reference(host, task)?;
            self.adopt(
                own.of_users
                    .and(of_users)
                    .or(own.of_network.and(of_network)),
            );
            let is_by_others = record.fakes.iter().any(|(phase, _)| *phase != Phase::Agent);
            if self.flaw().is_none() && is_by_others && is_any_fake_a_flaw(host) {
                let untouched = self
                    .untouched
                    .get_or_init(|| attempt(host, task, Worker::Nobody));
                self.adopt(untouched.clone()?.of_users);
            }
        }
        if let Some(flaw) = self.flaw() {
            (record.error, record.cause) = (Some(flaw.message.clone()), Some(flaw.cause));
        } else if !host.settings.grants.one_user {
            // A test that only seems to be another user may pass what it should not.
            let (falls_short, may_flatter) = (!record.reward().0.pass, users::has_one_id());
            record.doubt = record.remark_on_users(|phase, fake| match phase {
                Phase::Agent => falls_short,
                Phase::Tests => falls_short || may_flatter && fake.is_of_user,
                Phase::SetUp | Phase::Solution => false,
            });
        }
        Ok(())
    }

    /// Lets the trial's agent change what the reference solution does.
    pub fn lend_reference<'a>(
        &'a self,
        host: &'a TaskHost,
        task: &'a HarborTask,
        trial: &mut TrialSpec<'a>,
    ) {
        trial.reference = Some(Box::new(|| Ok(self.of_reference(host, task)?.changed)));
    }

    fn of_reference(&self, host: &TaskHost, task: &HarborTask) -> Result<Findings, Failure> {
        self.reference
            .get_or_init(|| attempt(host, task, Worker::Solution))
            .clone()
    }

    fn adopt(&self, flaw: Option<Failure>) {
        drop(flaw.map(|flaw| self.flaw.set(flaw)));
    }
}

impl Findings {
    fn of(record: &TrialRecord, grants: &Grants) -> Self {
        let falls_short = !record.reward().0.pass;
        let fakes_matter = !grants.one_user && (falls_short || users::has_one_id());
        let mut connections = record.connections.iter();
        let denied = connections
            .find(|it| falls_short && it.phase != Phase::Agent && it.outcome.lacked_grant());
        // Tests may pass for lack of their judge, as well as fail.
        let refused = record.steps.iter().find_map(StepRecord::verifier_denial);
        let flaw = |cause, remark| {
            Failure::new(
                cause,
                format!("the task cannot be graded here, since {remark}"),
            )
        };
        Self {
            of_users: record
                .remark_on_users(|_, _| fakes_matter)
                .map(|it| flaw(Cause::Setup, it)),
            of_network: (refused
                .map(String::from)
                .or(denied.map(ToString::to_string)))
            .map(|it| flaw(Cause::MissingGrant, it)),
            changed: Arc::default(),
        }
    }
}

/// With one id, a fake can earn a reward as well as lose one.
fn is_any_fake_a_flaw(host: &TaskHost) -> bool {
    !host.settings.grants.one_user && users::has_one_id()
}

/// Runs the task with no model. A solution that cannot be run is as none.
fn attempt(host: &TaskHost, task: &HarborTask, worker: Worker) -> Result<Findings, Failure> {
    let _span = tracing::debug_span!("try").entered();
    // What the solution wrote to a grant, the agent would find there.
    let settings = host.settings.leaving_nothing();
    let host = TaskHost {
        settings: &settings,
        ..*host
    };
    let Ok((trial, ..)) = spec(&host, task, worker).or_else(|_| spec(&host, task, Worker::Nobody))
    else {
        return Ok(Findings::default());
    };
    let record = driver::run(trial);
    let fault = record
        .fault
        .as_ref()
        .and_then(|error| Some((failure::cause_of(error)?, error)));
    match (fault, signals::caught()) {
        (_, Some(signal)) => Err(Failure::new(Cause::Signal, format!("stopped by {signal}"))),
        (Some((Cause::Host, error)), _) => Err(Failure::new(Cause::Host, format!("{error:#}"))),
        _ => Ok(Findings {
            changed: record.work.clone().into(),
            ..Findings::of(&record, &settings.grants)
        }),
    }
}
