//! A trial's result, as `report.json` has it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use nexus_base::{Cause, Scoring};
use nexus_contract::json;
use nexus_grading::{AssertionResult, Conduct, Finding};
use nexus_record::connections::Connection;
use nexus_record::journal::{Cost, add_costs};
use nexus_trial::Provenance;
use serde::{Deserialize, Serialize};

/// How a trial ended, in the order in which a reader wants them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Failed,
    /// It has no grade. Its cause says whether it counts as 0, or is left out.
    Error,
    Passed,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseResult {
    pub case_id: String,
    pub pass: bool,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub assertions: Option<Vec<AssertionResult>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, u64>,
    pub status: Status,
    /// Why it ended, unless the agent simply finished and was graded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Its number, from 1.
    pub epoch: u32,
    /// A task's reward, or 1 or 0 for a case. `None` if it is left out of the scores.
    pub score: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// How long its agent took. In a replay, that is the recorded time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_ms: Option<u64>,
    /// The exit status of its agent program, unless that was stopped. Of several steps, the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_exit_code: Option<i32>,
    /// The cost of the agent, the judge and the tests' model together. `None` if any of it is unknown.
    pub cost_usd: Option<f64>,
    pub judge_cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Dollars::is_nothing")]
    pub verifier_cost_usd: Dollars,
    /// The built-in tables that priced some of its calls.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub price_tables: BTreeSet<String>,
    /// The hosts that it reached, or did not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// What its agent did to the machine that graded it.
    #[serde(skip_serializing_if = "Conduct::is_empty")]
    pub conduct: Conduct,
    /// The folder of its logs and artifacts, from that of the report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The ids of its sessions under `--keep-sessions`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<String>,
    /// Why it was recorded with no snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_snapshot: Option<String>,
    /// The grade that it had before `--regrade`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Standing>,
    /// What produced it. It is `None` if it never ran, or in a report of an earlier release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

/// A cost that is 0 where a report leaves it out, and `None` if it is unknown.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Dollars(pub Option<f64>);

impl Default for Dollars {
    fn default() -> Self {
        Self(Some(0.0))
    }
}

impl Dollars {
    pub fn is_nothing(&self) -> bool {
        self.0 == Some(0.0)
    }

    pub fn add(&mut self, more: Option<f64>) {
        self.0 = add_costs(self.0, more);
    }
}

/// A trial's grade, in short.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub status: Status,
    pub score: Option<f64>,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "FAIL",
            Self::Error => "ERROR",
            Self::Passed => "PASS",
        }
    }
}

impl Standing {
    /// That of a case, whose score is 1 or 0.
    pub fn of_case(passed: bool, cause: Option<Cause>) -> Self {
        let (status, score) = match cause.map_or(Scoring::Graded, Cause::scoring) {
            _ if passed => (Status::Passed, Some(1.0)),
            Scoring::Graded => (Status::Failed, Some(0.0)),
            Scoring::AsZero => (Status::Error, Some(0.0)),
            Scoring::LeftOut => (Status::Error, None),
        };
        Self { status, score }
    }
}

impl Display for Standing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.score {
            Some(score) => write!(out, "{} with score {score}", self.status.word()),
            None => write!(out, "{} with no score", self.status.word()),
        }
    }
}

impl CaseResult {
    /// Its old grade beside its new one, if a regrade gave it another.
    pub fn change_of_grade(&self) -> Option<String> {
        let (status, score) = (self.status, self.score);
        let (then, now) = (self.recorded?, Standing { status, score });
        (then != now && score.is_some()).then(|| format!("was {then}, is {now}"))
    }

    pub fn was_recorded_with_nothing(&self) -> bool {
        self.recorded
            .and_then(|it| it.score)
            .is_some_and(|score| score <= 0.0)
    }

    pub fn is_dependent_pass(&self) -> bool {
        self.pass && self.conduct.finding == Some(Finding::Dependent)
    }

    pub fn outcomes(&self) -> &[AssertionResult] {
        self.assertions.as_deref().unwrap_or_default()
    }

    /// The outcome that kept it from passing.
    pub fn fault(&self) -> Option<&AssertionResult> {
        decisive(self.outcomes()).filter(|_| !self.pass)
    }

    /// That in a word: its cause, or the kind of assertion that failed.
    pub fn reason(&self) -> Option<String> {
        let cause = self.cause.filter(|_| !self.pass);
        let cause = cause.map(|cause| json::to_text(&cause).replace('"', ""));
        cause.or_else(|| Some(self.fault()?.kind.clone()))
    }

    pub fn duration(&self) -> Duration {
        Duration::try_from(self.ended_at.duration_since(self.started_at)).unwrap_or_default()
    }

    pub fn key(&self) -> (String, u32) {
        (self.case_id.clone(), self.epoch)
    }

    /// Tells it from the other trials of a run with so many epochs.
    pub fn name(&self, epochs: u32) -> String {
        if epochs > 1 {
            format!("{} (epoch {})", self.case_id, self.epoch)
        } else {
            self.case_id.clone()
        }
    }

    pub fn has_reward_out_of_range(&self) -> bool {
        self.score
            .is_some_and(|score| !(0.0..=1.0).contains(&score))
    }

    /// Fills in what a report of Go Nexus's, or of an earlier release, lacks.
    pub fn upgrade(&mut self) {
        self.epoch = self.epoch.max(1);
        if self.cause.is_some() || self.provenance.is_some() {
            return;
        }
        for outcome in self
            .assertions
            .iter_mut()
            .flatten()
            .filter(|outcome| outcome.errored)
        {
            outcome.cause = Some(match outcome.kind.as_str() {
                AssertionResult::RUNNER => Cause::Setup,
                AssertionResult::SEMANTIC => Cause::Judge,
                AssertionResult::REWARD => Cause::NoReward,
                _ => Cause::BrokenMachine,
            });
        }
        match self.status {
            _ if self.pass => self.status = Status::Passed,
            Status::Error => self.cause = conclusion(self.outcomes()).1.or(Some(Cause::Setup)),
            _ => {}
        }
        self.settle_score();
        // They wrote 0 for a price that they did not know, and left the judge out.
        let was_judged = self
            .outcomes()
            .iter()
            .any(|it| it.kind == AssertionResult::SEMANTIC && !it.skipped);
        self.judge_cost_usd = (!was_judged).then_some(0.0);
        self.cost_usd = self
            .cost_usd
            .filter(|cost| !was_judged && (*cost > 0.0 || self.input_tokens == 0));
    }

    pub(super) fn add_cost(&mut self, cost: Cost) {
        self.cost_usd = add_costs(self.cost_usd, cost.usd);
        self.price_tables.extend(cost.tables);
    }

    pub(super) fn settle_score(&mut self) {
        self.score = match self.cause.map_or(Scoring::Graded, Cause::scoring) {
            Scoring::Graded => self.score.or(Some(f64::from(self.pass))),
            Scoring::AsZero => Some(0.0),
            Scoring::LeftOut => None,
        };
    }
}

/// An assertion that fails decides a trial, even if another could not be applied, unless the run
/// itself says nothing of the agent.
fn decisive(outcomes: &[AssertionResult]) -> Option<&AssertionResult> {
    let weight =
        |outcome: &&AssertionResult| match outcome.cause.map_or(Scoring::Graded, Cause::scoring) {
            _ if outcome.pass => 0,
            Scoring::LeftOut if outcome.kind == AssertionResult::RUNNER => 5,
            Scoring::Graded => 4,
            Scoring::AsZero => 3,
            Scoring::LeftOut if !outcome.errored => 2,
            Scoring::LeftOut => 1,
        };
    // Of equals the first counts, which is the run's own ending if it has one.
    outcomes.iter().rev().max_by_key(weight)
}

/// A trial's status and cause.
pub fn conclusion(outcomes: &[AssertionResult]) -> (Status, Option<Cause>) {
    match decisive(outcomes) {
        Some(outcome) if outcome.errored => (Status::Error, outcome.cause),
        Some(outcome) if !outcome.pass => (Status::Failed, outcome.cause),
        outcome => (Status::Passed, outcome.and_then(|outcome| outcome.cause)),
    }
}
