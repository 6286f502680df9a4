//! One run of one case: its result, as `report.json` has it, and what the page shows beside that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use jiff::Timestamp;
use nexus_base::{Cause, Scoring, shorten, stderr, text};
use nexus_grading::{AssertionResult, Checks, CommandResult, Conduct, Finding};
use nexus_record::connections::{Connection, Outcome, Phase};
use nexus_record::journal::{Cost, Figures, Line, add_costs};
use nexus_trial::snapshot::stored::NewSnapshots;
use nexus_trial::{Provenance, SOLUTION_SCRIPT, ServiceRecord, TEST_SCRIPT, TrialRecord};
use serde::{Deserialize, Serialize};

use super::transcript::Transcript;

const MAX_CONNECTIONS: usize = 100;
const MAX_PATHS: usize = 50;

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
    /// The cost of the agent and the judge together. `None` if any of it is unknown.
    pub cost_usd: Option<f64>,
    pub judge_cost_usd: Option<f64>,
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

/// A trial's grade, in short.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub status: Status,
    pub score: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialReport {
    pub result: CaseResult,
    /// What a replay could not check for changes.
    #[serde(skip)]
    pub unchecked: Vec<String>,
    pub description: String,
    pub sections: Vec<Section>,
    pub printouts: Vec<Printout>,
    pub diff: String,
}

/// One agent's run. A task has one for each step.
#[derive(Serialize, Deserialize)]
pub struct Section {
    pub title: String,
    pub transcript: Transcript,
}

/// What a test printed.
#[derive(Serialize, Deserialize)]
pub struct Printout {
    pub title: String,
    pub text: String,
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

    fn add_cost(&mut self, cost: Cost) {
        self.cost_usd = add_costs(self.cost_usd, cost.usd);
        self.price_tables.extend(cost.tables);
    }

    fn settle_score(&mut self) {
        self.score = match self.cause.map_or(Scoring::Graded, Cause::scoring) {
            Scoring::Graded => self.score.or(Some(f64::from(self.pass))),
            Scoring::AsZero => Some(0.0),
            Scoring::LeftOut => None,
        };
    }
}

/// A trial's status and cause. An assertion that fails decides it, even if another could not be
/// applied, unless the run itself says nothing of the agent.
pub fn conclusion(outcomes: &[AssertionResult]) -> (Status, Option<Cause>) {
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
    match outcomes.iter().rev().max_by_key(weight) {
        Some(outcome) if outcome.errored => (Status::Error, outcome.cause),
        Some(outcome) if !outcome.pass => (Status::Failed, outcome.cause),
        outcome => (Status::Passed, outcome.and_then(|outcome| outcome.cause)),
    }
}

impl Printout {
    pub fn of(command: &CommandResult, name: &str) -> Self {
        Self {
            title: format!("{name} {}", command.ending()),
            text: command.output.clone(),
        }
    }
}

impl TrialReport {
    pub fn named(case_id: &str, epoch: u32) -> Self {
        let result = CaseResult {
            case_id: case_id.to_owned(),
            epoch,
            cost_usd: Some(0.0),
            judge_cost_usd: Some(0.0),
            ..CaseResult::default()
        };
        Self {
            result,
            ..Self::default()
        }
    }

    /// Adds an agent's run. `timed` are the same events with their real times, which in a replay are
    /// the recorded ones.
    pub fn add_run(&mut self, title: &str, observed: &[Line], timed: &[Line]) {
        let (result, transcript) = (&mut self.result, Transcript::of(timed));
        for (kind, count) in Figures::of(observed).counts {
            *result.counts.entry(kind).or_default() += count;
        }
        result.input_tokens = result.input_tokens.saturating_add(transcript.tokens.input);
        result.output_tokens = result
            .output_tokens
            .saturating_add(transcript.tokens.output);
        result.add_cost(Cost::of(timed));
        self.sections.push(Section {
            title: title.to_owned(),
            transcript,
        });
    }

    /// Adds all that a record has to show, and to count.
    pub fn show(&mut self, record: &TrialRecord) {
        for step in &record.steps {
            if let Some(run) = &step.run {
                self.add_run(&step.name, &run.observed, run.timed());
            }
            if let Some(solution) = &step.solution {
                let title = format!("{SOLUTION_SCRIPT} {}", solution.ending());
                let transcript = Transcript::of_script(&step.instruction, &title, &solution.output);
                self.sections.push(Section {
                    title: step.name.clone(),
                    transcript,
                });
            }
            let printout = |tests| Printout::of(tests, &(step.prefix() + TEST_SCRIPT));
            self.printouts.extend(step.tests.iter().map(printout));
            self.show_checks(&step.checks);
            if let Some(cost) = &step.judge_cost {
                self.result.judge_cost_usd = cost.usd;
                self.result.add_cost(cost.clone());
            }
        }
        if !record.log.is_empty() {
            let (title, text) = ("The container's log".to_owned(), record.log.clone());
            self.printouts.push(Printout { title, text });
        }
        for ServiceRecord { name, death, log } in &record.services {
            let title = match death {
                Some(death) => format!("The log of the service {name}, which {death}"),
                None if log.is_empty() => continue,
                None => format!("The log of the service {name}"),
            };
            self.printouts.push(Printout {
                title,
                text: log.clone(),
            });
        }
        self.show_connections(&record.connections);
        self.show_conduct(record.conduct());
        self.result.sessions.clone_from(&record.sessions);
        self.diff.clone_from(&record.diff);
    }

    fn show_conduct(&mut self, mut conduct: Conduct) {
        conduct.outside.truncate(MAX_PATHS);
        conduct.removed_links.truncate(MAX_PATHS);
        conduct.suspects.truncate(MAX_PATHS);
        self.result.conduct = conduct;
    }

    /// Reports it if the trial is recorded with no snapshot.
    pub fn note_lack(&mut self, snapshots: &NewSnapshots) {
        if let Some(cause) = snapshots.lack() {
            stderr::warn(format_args!(
                "{}: it is recorded with no snapshot, since {cause}",
                self.result.case_id
            ));
            self.result.no_snapshot = Some(cause.to_owned());
        }
    }

    /// Notes the grade that a task's record has, before it is graded again.
    pub fn note_recorded_grade(&mut self, record: &TrialRecord) {
        let mut then = Self::default();
        let outcome = then.take_reward(record);
        then.conclude(vec![outcome]);
        let CaseResult { status, score, .. } = then.result;
        self.result.recorded = Some(Standing { status, score });
    }

    /// If they are too many, those that were not made come first.
    fn show_connections(&mut self, connections: &[Connection]) {
        let mut shown = connections.to_vec();
        shown.sort_by_key(|it| (it.outcome == Outcome::Reached, it.phase == Phase::Agent));
        shown.truncate(MAX_CONNECTIONS);
        shown.sort_by_key(|it| it.phase);
        self.result.connections = shown;
    }

    /// Takes a task's rewards, and gives the outcome of its tests.
    pub fn take_reward(&mut self, record: &TrialRecord) -> AssertionResult {
        let (outcome, rewards) = record.reward();
        if let Some(rewards) = rewards {
            (self.result.score, self.result.rewards) = (Some(rewards.score()), rewards.0);
        }
        outcome
    }

    pub fn show_checks(&mut self, checks: &Checks) {
        let printout = |command: &CommandResult| Printout::of(command, &text::clip(&command.run));
        self.printouts.extend(checks.commands.iter().map(printout));
        self.show_connections(&checks.connections);
        self.show_conduct(checks.conduct.clone());
        self.diff.clone_from(&checks.diff);
    }

    /// Shows the judge's verdicts where there are no assertions to show them with.
    pub fn show_verdicts(&mut self, checks: &Checks) {
        for judged in &checks.verdicts {
            let says = if judged.verdict.pass { "yes" } else { "no" };
            self.printouts.push(Printout {
                title: format!("The judge says {says} to: {}", judged.rubric),
                text: judged.verdict.reason.clone(),
            });
        }
    }

    pub fn conclude(&mut self, outcomes: Vec<AssertionResult>) {
        let result = &mut self.result;
        (result.status, result.cause) = conclusion(&outcomes);
        result.pass = result.status == Status::Passed;
        result.assertions = (!outcomes.is_empty()).then_some(outcomes);
        result.settle_score();
    }

    /// Cuts what the page shows to about so many bytes. The result stays whole.
    pub fn trim(&mut self, bytes: usize) {
        shorten(&mut self.description, bytes / 8);
        shorten(&mut self.diff, bytes / 4);
        let each = bytes / 4 / self.printouts.len().max(1);
        self.printouts
            .iter_mut()
            .for_each(|printout| shorten(&mut printout.text, each));
        let used = self.diff.len() + self.printouts.iter().map(|it| it.text.len()).sum::<usize>();
        let each = bytes.saturating_sub(used) / self.sections.len().max(1);
        self.sections
            .iter_mut()
            .for_each(|section| section.transcript.trim(each));
    }
}
