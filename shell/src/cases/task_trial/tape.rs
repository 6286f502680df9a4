//! What came of a task's trial, as `trial.json` stores it. Each step's agent has a recording of the
//! usual kind beside it, in `step-<number>/`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bundle::{self, JOURNAL_FOLDER};
use crate::cases::report::{Printout, Section, Transcript, Trial};
use crate::failure::Cause;
use crate::folder::{Folder, Listing};
use crate::grading::{AssertionResult, CommandResult};
use crate::harbor::{Rewards, SOLUTION_SCRIPT, Strategy, TEST_SCRIPT};
use crate::journal::{FORMAT, Journal, RunEnd, format_2};
use crate::provenance::{Contents, Provenance, Recorded};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tape {
    pub format: u32,
    pub by_oracle: bool,
    /// `None` in format 2, which has `files` and each step's sources in its place.
    pub provenance: Option<Provenance>,
    #[serde(skip_serializing)]
    pub files: Listing,
    pub strategy: Strategy,
    pub planned_steps: usize,
    /// Those that were begun.
    pub steps: Vec<StepRecord>,
    /// Why the step after those could not begin.
    pub failed_set_up: Option<String>,
    /// What the task asked for and did not get.
    pub omissions: Vec<String>,
    /// Why the trial has no grade, if the tests are not the reason.
    pub error: Option<String>,
    /// Of that error, or else of the last limit that ended the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub diff: String,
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
    pub tests: Option<CommandResult>,
    /// `None` if the tests did not run, and an error if they gave no reward.
    pub rewards: Option<Result<Rewards, String>>,
}

impl Tape {
    pub const FILE: &str = "trial.json";

    pub fn load(folder: &Folder) -> Result<Self> {
        let mut tape: Self = folder.json(Self::FILE)?;
        ensure!(
            tape.format <= FORMAT,
            "a newer nexus wrote {}; upgrade nexus",
            folder.path().display()
        );
        if tape.format <= format_2::FORMAT
            && let Some((_, last)) = tape.runs(folder).last()
        {
            let end = RunEnd::of(&Journal::load(&last.join(JOURNAL_FOLDER))?.lines);
            let cause = end.and_then(|end| Some(end.error?.cause));
            tape.cause = cause.filter(|cause| cause.is_left_out() == tape.error.is_some());
        }
        Ok(tape)
    }

    /// `folder` is the one that it was loaded from.
    pub fn recorded(&self, folder: &Folder) -> Result<Recorded> {
        let mut provenance = self.provenance.clone().unwrap_or_default();
        if self.provenance.is_none() {
            provenance.files = Some(Contents::of_files(self.files.clone()));
            for (_, run) in self.runs(folder) {
                let of_step =
                    Recorded::load(&run, &Journal::load(&run.join(JOURNAL_FOLDER))?)?.provenance;
                provenance.named.extend(of_step.named);
                provenance.image = of_step.image;
            }
        }
        Ok(Recorded {
            provenance,
            has_digests: true,
        })
    }

    pub fn store(&self, folder: &Path) -> Result<()> {
        bundle::replace_json(&folder.join(Self::FILE), self)
    }

    pub fn folder_of_step(index: usize) -> String {
        format!("step-{}", index + 1)
    }

    /// Each step's name, with its agent's recording.
    pub fn runs(&self, folder: &Folder) -> impl Iterator<Item = (&str, Folder)> {
        let recorded = self
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.has_recording);
        recorded.map(|(index, step)| (step.name.as_str(), folder.join(Self::folder_of_step(index))))
    }

    /// Also gives the trial its rewards, and what there is to show.
    pub fn grade(self, trial: &mut Trial) -> AssertionResult {
        self.steps.iter().for_each(|step| step.show_in(trial));
        trial.diff.clone_from(&self.diff);
        if let Some(message) = self.error {
            return AssertionResult::ended_by(
                self.cause.unwrap_or(Cause::ProviderRefusal),
                message,
            );
        }
        let given = self
            .steps
            .iter()
            .filter_map(|step| step.rewards.as_ref()?.as_ref().ok());
        let given: Vec<_> = given.collect();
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
        let mut outcome = AssertionResult {
            errored: breakdown.is_some(),
            cause: breakdown.or(self.cause),
            ..AssertionResult::default()
        };
        let mut remarks = Vec::new();
        if !outcome.errored {
            outcome.pass = rewards.is_full() && given.len() == self.planned_steps;
            let steps: Vec<_> = self
                .steps
                .iter()
                .zip(&given)
                .map(|(step, rewards)| json!({ "name": step.name, "rewards": rewards }))
                .collect();
            if self.steps.iter().any(|step| !step.name.is_empty()) {
                outcome.diagnostics = json!({ "steps": steps });
            }
            remarks.push(rewards.to_string());
            if given.len() < self.planned_steps {
                remarks.push(format!(
                    "it ended after step {} of {}",
                    given.len(),
                    self.planned_steps
                ));
            }
            trial.result.score = Some(rewards.score());
            trial.result.rewards = rewards.0;
        }
        if !outcome.pass {
            remarks.extend(
                self.steps
                    .iter()
                    .flat_map(StepRecord::remarks)
                    .chain(self.failed_set_up)
                    .chain(self.omissions),
            );
        }
        outcome.message = remarks.join("; ");
        outcome.of_kind(AssertionResult::REWARD)
    }
}

impl StepRecord {
    fn prefix(&self) -> String {
        if self.name.is_empty() {
            String::new()
        } else {
            format!("{}: ", self.name)
        }
    }

    fn show_in(&self, trial: &mut Trial) {
        if let Some(solution) = &self.solution {
            let title = format!("{SOLUTION_SCRIPT} {}", solution.ending());
            trial.sections.push(Section {
                title: self.name.clone(),
                transcript: Transcript::of_script(&self.instruction, &title, &solution.output),
            });
        }
        let printout = |tests: &CommandResult| Printout::of(tests, &(self.prefix() + TEST_SCRIPT));
        trial.printouts.extend(self.tests.iter().map(printout));
    }

    /// What may explain a low reward, or the lack of one.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let solution = self
            .solution
            .as_ref()
            .filter(|solution| solution.exit_code != Some(0));
        let cause = self
            .rewards
            .as_ref()
            .and_then(|rewards| rewards.clone().err());
        let last_words = cause
            .as_ref()
            .and(self.tests.as_ref())
            .and_then(CommandResult::last_words);
        [
            self.stopped
                .as_ref()
                .map(|limit| format!("the agent was stopped: {limit}")),
            solution.map(|solution| format!("{SOLUTION_SCRIPT} {}", solution.ending())),
            cause,
            last_words.map(|words| format!("{TEST_SCRIPT} ran, and {words}")),
        ]
        .into_iter()
        .flatten()
        .map(|remark| self.prefix() + &remark)
    }
}
