//! What came of a task's trial, as `trial.json` stores it. Each step's agent has a recording of the
//! usual kind beside it, in `step-<number>/`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bundle;
use crate::cases::report::{Printout, Section, Transcript, Trial};
use crate::folder::{Folder, Listing};
use crate::grading::{AssertionResult, CommandResult};
use crate::harbor::{Rewards, SOLUTION_SCRIPT, Strategy, TEST_SCRIPT};
use crate::journal::FORMAT;

const KIND: &str = "reward";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tape {
    pub format: u32,
    pub by_oracle: bool,
    /// The task's own, as they then were.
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
        let tape: Self = folder.json(Self::FILE)?;
        ensure!(
            tape.format <= FORMAT,
            "a newer nexus wrote {}; upgrade nexus",
            folder.path().display()
        );
        Ok(tape)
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
        if let Some(cause) = self.error {
            return AssertionResult::runner_error(cause);
        }
        let given = self
            .steps
            .iter()
            .filter_map(|step| step.rewards.as_ref()?.as_ref().ok());
        let given: Vec<_> = given.collect();
        let rewards = Rewards::combine(&given, self.strategy);
        let mut outcome = AssertionResult {
            errored: given.is_empty() || given.len() < self.steps.len(),
            ..AssertionResult::default()
        };
        // As in Harbor, an agent whose failed step leaves the next unable to begin keeps its score.
        outcome.errored |= self.failed_set_up.is_some() && rewards.is_full();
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
        outcome.of_kind(KIND)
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
