//! One run of one case: its result, as `report.json` has it, and what the page shows beside that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Transcript;
use crate::cases::sources;
use crate::grading::{AssertionResult, Checks, CommandResult};
use crate::journal::{Figures, Line};
use crate::text::{self, shorten};

/// In the order in which a reader wants them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Failed,
    /// It has no grade, for a reason that is not the agent's.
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
    /// From 1.
    pub epoch: u32,
    /// A task's reward, or 1 or 0 for a case. An error has none.
    pub score: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub result: CaseResult,
    /// Of the case's files, as they were.
    pub digest: String,
    /// A digest of each prompt, schema and skill that its agent read, by its path.
    pub files_read: BTreeMap<String, String>,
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

impl CaseResult {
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

    /// Whether it ended in an error that no agent can cause, so that another try favours nobody.
    pub fn deserves_another_try(&self) -> bool {
        let is_judges = |outcome: &AssertionResult| {
            outcome.errored && outcome.kind == AssertionResult::SEMANTIC
        };
        self.went_ungraded()
            || self.status == Status::Error && self.outcomes().iter().any(is_judges)
    }

    fn went_ungraded(&self) -> bool {
        self.outcomes()
            .iter()
            .any(|outcome| outcome.errored && outcome.kind == AssertionResult::RUNNER)
    }

    /// Fills in what a report of Go Nexus's, or of an earlier release, lacks.
    pub(super) fn complete(&mut self) {
        self.epoch = self.epoch.max(1);
        if self.pass {
            self.status = Status::Passed;
        }
        if self.status != Status::Error {
            self.score.get_or_insert(f64::from(self.pass));
        }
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

impl Trial {
    pub fn named(case_id: &str, epoch: u32) -> Self {
        let result = CaseResult {
            case_id: case_id.to_owned(),
            epoch,
            ..CaseResult::default()
        };
        Self {
            result,
            ..Self::default()
        }
    }

    /// `timed` are the same events with their real times, which in a replay are the recorded ones.
    pub fn add_run(&mut self, title: &str, observed: &[Line], timed: &[Line]) {
        let (result, transcript) = (&mut self.result, Transcript::of(timed));
        for (kind, count) in Figures::of(observed).counts {
            *result.counts.entry(kind).or_default() += count;
        }
        result.input_tokens = result.input_tokens.saturating_add(transcript.tokens.input);
        result.output_tokens = result
            .output_tokens
            .saturating_add(transcript.tokens.output);
        result.cost_usd += transcript.cost_usd;
        self.files_read.extend(sources::files_read(timed));
        self.sections.push(Section {
            title: title.to_owned(),
            transcript,
        });
    }

    pub fn show_checks(&mut self, checks: &Checks) {
        let printout = |command: &CommandResult| Printout::of(command, &text::clip(&command.run));
        self.printouts.extend(checks.commands.iter().map(printout));
        self.diff.clone_from(&checks.diff);
    }

    /// For where there are no assertions to show them with.
    pub fn show_verdicts(&mut self, checks: &Checks) {
        for judged in &checks.verdicts {
            let says = if judged.verdict.pass { "yes" } else { "no" };
            self.printouts.push(Printout {
                title: format!("The judge says {says} to: {}", judged.rubric),
                text: judged.verdict.reason.clone(),
            });
        }
    }

    /// An assertion that fails decides the trial, even if another could not be applied.
    pub fn conclude(&mut self, outcomes: Vec<AssertionResult>) {
        let result = &mut self.result;
        result.pass = outcomes.iter().all(|outcome| outcome.pass);
        let has_failure = outcomes
            .iter()
            .any(|outcome| !outcome.pass && !outcome.errored);
        result.assertions = (!outcomes.is_empty()).then_some(outcomes);
        if result.went_ungraded() || !result.pass && !has_failure {
            (result.status, result.score) = (Status::Error, None);
        }
        result.complete();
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
