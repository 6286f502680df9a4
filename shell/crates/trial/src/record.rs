//! What came of a trial. The fields that serde skips are stored by a run's own bundle, or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cap_std::fs::Dir;
use nexus_base::{Cause, Listing, one_line};
use nexus_container::protocol::Fake;
use nexus_contract::secrets::Secrets;
use nexus_environment::{Environment, users};
use nexus_grading::{AssertionResult, Checks, CommandResult, Conduct, Rewards, Strategy};
use nexus_grants::Grants;
use nexus_host::FinishedRun;
use nexus_record::connections::{Connection, Outcome, Phase};
use nexus_record::journal::{Cost, Journal, Line};
use nexus_record::trajectory;
use nexus_record::wire::{Changes, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::provenance::{Provenance, Reader, Source};
use crate::service_record::ServiceRecord;
use crate::snapshot::Snapshot;
use crate::verifier_models::VerifierCalls;

pub const TEST_SCRIPT: &str = "test.sh";
pub const SOLUTION_SCRIPT: &str = "solve.sh";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialRecord {
    pub format: u32,
    pub by_oracle: bool,
    /// What produced it. Format 2 has `files` and each step's sources in its place.
    pub provenance: Option<Provenance>,
    #[serde(skip_serializing)]
    pub files: Listing,
    pub strategy: Strategy,
    pub planned_steps: usize,
    /// The steps that were begun.
    pub steps: Vec<StepRecord>,
    /// Later steps that were recorded, and that the last regrade did not reach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<StepRecord>,
    /// Why the step after the last could not begin.
    pub failed_set_up: Option<String>,
    /// What the task asked for and did not get.
    pub omissions: Vec<String>,
    /// Why the trial has no grade, if the tests are not the reason.
    pub error: Option<String>,
    /// The cause of that error, or else of the last limit that ended the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// What the agent changed, for people to read.
    pub diff: String,
    /// What its commands tried to reach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// The end of its container's log.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub log: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceRecord>,
    /// Why its reward may be wrong, through a fake that only its agent's work led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// The paths that its agent changed.
    #[serde(skip)]
    pub work: BTreeSet<PathBuf>,
    /// The ids of the sessions that were kept of it.
    #[serde(skip)]
    pub sessions: Vec<String>,
    #[serde(skip)]
    pub fakes: Vec<(Phase, Fake)>,
    /// What the agent changed in full, for whom the trial asked.
    #[serde(skip)]
    pub changes: Changes,
    /// Why it did not get to a grade, in a way that is no part of the trial.
    #[serde(skip)]
    pub fault: Option<anyhow::Error>,
    /// Its containers. Dropping them takes time, so print a response first.
    #[serde(skip)]
    pub environment: Option<Environment>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub name: String,
    pub instruction: String,
    pub has_recording: bool,
    /// The limit that ended the agent, which is graded all the same.
    pub stopped: Option<String>,
    pub solution: Option<CommandResult>,
    /// How each of its `verifier.collect` commands failed. As in Harbor, the tests run all the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_hooks: Vec<String>,
    pub tests: Option<CommandResult>,
    /// Its rewards: `None` if the tests did not run, and an error if they gave no reward.
    pub rewards: Option<Result<Rewards, String>>,
    /// What its tests' model calls cost, if they could make any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verifier_cost: Option<Cost>,
    /// Those calls. A file of their own stores them.
    #[serde(skip)]
    pub verifier_calls: Option<VerifierCalls>,
    /// All that an agent program printed, until it is in the trial's folder.
    #[serde(skip)]
    pub program_output: String,
    /// A case's is among its checks.
    #[serde(skip_serializing_if = "Conduct::is_empty")]
    pub conduct: Conduct,
    /// What its agent left, if that is to be stored, or why it cannot be.
    #[serde(skip)]
    pub snapshot: Option<Result<Arc<Snapshot>, String>>,
    /// The folder in which its tests left their results.
    #[serde(skip)]
    pub results: Option<Dir>,
    #[serde(skip)]
    pub run: Option<AgentRun>,
    /// The results of its assertions.
    #[serde(skip)]
    pub outcomes: Vec<AssertionResult>,
    #[serde(skip)]
    pub checks: Checks,
    /// Whether its run ended as its case expects.
    #[serde(skip)]
    pub ended_well: bool,
    /// The judge's cost, once its assertions are applied.
    #[serde(skip)]
    pub judge_cost: Option<Cost>,
}

/// One run of the engine or of a program, live or replayed.
pub struct AgentRun {
    pub response: Response,
    /// Its events. They are read only for a verifier.
    pub observed: Vec<Line>,
    pub live: Option<FinishedRun>,
    /// What was replayed.
    pub recording: Option<Arc<Journal>>,
}

impl AgentRun {
    /// Its events in ATIF.
    pub fn trajectory(&self) -> Option<Box<RawValue>> {
        let (session_id, runner) = match &self.live {
            Some(live) => (&live.folder.id, live.runner()),
            None => {
                let header = &self.recording.as_ref()?.header;
                (&header.session_id, header.runner())
            }
        };
        trajectory::of(session_id, runner, &self.observed)
    }

    /// The events whose times are real: the recorded ones, in a replay.
    pub fn timed(&self) -> &[Line] {
        let recorded = self.recording.as_ref();
        recorded.map_or(&self.observed, |recording| &recording.lines)
    }
}

impl TrialRecord {
    /// The runs that were live.
    pub fn live_runs(&self) -> impl Iterator<Item = (&AgentRun, &FinishedRun)> {
        let runs = self.steps.iter().filter_map(|step| step.run.as_ref());
        runs.filter_map(|run| Some((run, run.live.as_ref()?)))
    }

    /// Each step's snapshot, or why it has none.
    pub fn snapshots(&self) -> impl Iterator<Item = &Result<Arc<Snapshot>, String>> {
        self.steps.iter().flat_map(|step| &step.snapshot)
    }

    /// The host files that their configs named.
    pub fn named_files(&self, reader: &Reader) -> BTreeMap<String, Source> {
        let naming = self.live_runs().filter(|(_, live)| live.has_named_files);
        let named = naming.flat_map(|(run, live)| match &run.observed[..] {
            [] => reader.named_in(&live.lines().unwrap_or_default(), live),
            lines => reader.named_in(lines, live),
        });
        named.collect()
    }

    /// The outcome of a task's tests, and its rewards if it has a grade.
    pub fn reward(&self) -> (AssertionResult, Option<Rewards>) {
        if let Some(message) = self.error.clone() {
            let cause = self.cause.unwrap_or(Cause::ProviderRefusal);
            return (AssertionResult::ended_by(cause, message), None);
        }
        let given = self.steps.iter().flat_map(|step| &step.rewards);
        let (given, planned) = (Vec::from_iter(given.flatten()), self.planned_steps);
        let rewards = Rewards::combine(&given, self.strategy);
        let breakdown = if given.is_empty() || given.len() < self.steps.len() {
            Some(if self.steps.iter().all(|step| step.tests.is_some()) {
                Cause::NoReward
            } else {
                Cause::BrokenMachine
            })
        } else {
            // As in Harbor, an agent whose failed step leaves the next unable to begin keeps its score.
            (self.failed_set_up.is_some() && rewards.is_full()).then_some(Cause::BrokenMachine)
        };
        let breakdown = breakdown.or(self.doubt.as_ref().map(|_| Cause::FakedUser));
        let mut outcome = AssertionResult {
            errored: breakdown.is_some(),
            cause: breakdown.or(self.cause),
            ..AssertionResult::default()
        };
        let mut remarks = Vec::new();
        if !outcome.errored {
            outcome.pass = rewards.is_full() && given.len() == planned;
            if self.steps.iter().any(|step| !step.name.is_empty()) {
                let steps = self.steps.iter().zip(&given);
                let steps = steps.map(|(step, its)| json!({ "name": step.name, "rewards": its }));
                outcome.diagnostics = json!({ "steps": Vec::from_iter(steps) });
            }
            remarks.push(rewards.to_string());
            if given.len() < planned {
                remarks.push(format!("it ended after step {} of {planned}", given.len()));
            }
        }
        if !outcome.pass {
            remarks.extend(self.steps.iter().flat_map(StepRecord::remarks));
            remarks.extend(self.services.iter().filter_map(ServiceRecord::remark));
            let own = self.failed_set_up.iter().chain(&self.doubt);
            remarks.extend(own.chain(&self.omissions).cloned());
            remarks.extend(self.remarks_on_network());
        }
        outcome.message = remarks.join("; ");
        let rewards = (!outcome.errored).then_some(rewards);
        let mut outcome = outcome.of_kind(AssertionResult::REWARD);
        if rewards.is_some() {
            outcome.qualify(&self.conduct());
        }
        (outcome, rewards)
    }

    /// That of the last step whose finding is the gravest.
    pub fn conduct(&self) -> Conduct {
        let all = self
            .steps
            .iter()
            .flat_map(|step| [&step.conduct, &step.checks.conduct]);
        let gravest = all.filter(|it| !it.is_empty()).max_by_key(|it| it.finding);
        gravest.cloned().unwrap_or_default()
    }

    /// The first few connections that were not made, with those that a grant would allow first.
    pub fn remarks_on_network(&self) -> impl Iterator<Item = String> {
        const MAX_REMARKS: usize = 3;
        let mut missed = Vec::from_iter(
            self.connections
                .iter()
                .filter(|it| it.outcome != Outcome::Reached),
        );
        missed.sort_by_key(|it| (!it.outcome.lacked_grant(), it.phase == Phase::Agent));
        // Each step has its own.
        let mut seen = BTreeSet::new();
        let remarks = missed.into_iter().map(Connection::to_string);
        remarks
            .filter(move |it| seen.insert(it.clone()))
            .take(MAX_REMARKS)
    }

    /// The first of these fakes, and the fix.
    pub fn remark_on_users(&self, counts: impl Fn(Phase, &Fake) -> bool) -> Option<String> {
        let (phase, Fake { program, id, .. }) =
            self.fakes.iter().find(|(phase, it)| counts(*phase, it))?;
        Some(format!(
            "{phase} changed a user or an owner to the id {id} (in {}), which a container here lacks; {}, or pass --allow-one-user to accept the risk",
            one_line(program),
            users::fix_for(*id)
        ))
    }
}

impl StepRecord {
    /// A copy of what is stored of its work, without its grade.
    pub(crate) fn ungraded(&self) -> Self {
        Self {
            name: self.name.clone(),
            instruction: self.instruction.clone(),
            has_recording: self.has_recording,
            solution: self.solution.clone(),
            ..Self::default()
        }
    }

    /// The operator's keys, with those that its agent's config named.
    pub fn secrets(&self, grants: &Grants) -> Secrets {
        let live = self.run.as_ref().and_then(|run| run.live.as_ref());
        live.map_or_else(|| grants.secrets(), |it| it.secrets.clone())
    }

    /// Where its conduct is stored: a case has no record but its checks.
    pub(crate) fn conduct_mut(&mut self) -> &mut Conduct {
        match self.rewards {
            Some(_) => &mut self.conduct,
            None => &mut self.checks.conduct,
        }
    }

    /// What goes before a remark about it.
    pub fn prefix(&self) -> String {
        if self.name.is_empty() {
            String::new()
        } else {
            format!("{}: ", self.name)
        }
    }

    /// What the gateway refused its tests.
    pub(crate) fn verifier_denial(&self) -> Option<&str> {
        self.verifier_calls.as_ref()?.denial.as_deref()
    }

    /// What may explain a low reward, or the lack of one.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let (stopped, mut remarks) = (self.stopped.iter(), Vec::new());
        remarks.extend(stopped.map(|limit| format!("the agent was stopped: {limit}")));
        if let Some(solution) = self.solution.as_ref().filter(|it| !it.succeeded()) {
            remarks.push(format!("{SOLUTION_SCRIPT} {}", solution.ending()));
        }
        remarks.extend(self.verifier_denial().map(String::from));
        let hooks = self.failed_hooks.iter();
        remarks.extend(hooks.map(|failure| format!("verifier.collect: {failure}")));
        if let Some(Err(cause)) = &self.rewards {
            let last_words = self.tests.iter().filter_map(CommandResult::last_words);
            remarks.push(cause.clone());
            remarks.extend(last_words.map(|words| format!("{TEST_SCRIPT} ran, and {words}")));
        }
        remarks.into_iter().map(|remark| self.prefix() + &remark)
    }
}
