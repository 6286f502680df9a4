//! One trial's result, with what the page shows beside that.

use nexus_base::{shorten, stderr, text};
use nexus_grading::{AssertionResult, Checks, CommandResult, Conduct};
use nexus_record::connections::{Connection, Outcome, Phase};
use nexus_record::journal::{Cost, Figures, Line};
use nexus_trial::snapshot::stored::NewSnapshots;
use nexus_trial::{SOLUTION_SCRIPT, ServiceRecord, TEST_SCRIPT, TrialRecord};
use serde::{Deserialize, Serialize};

use super::patch;
use super::result::{CaseResult, Standing, Status, conclusion};
use super::transcript::Transcript;

const MAX_CONNECTIONS: usize = 100;
const MAX_PATHS: usize = 50;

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
        *result.agent_ms.get_or_insert(0) += transcript.total_ms;
        result.add_cost(Cost::of(timed));
        self.sections.push(Section {
            title: title.to_owned(),
            transcript,
        });
        let exit = timed
            .iter()
            .rfind(|line| line.kind == nexus_record::journal::PROGRAM_EXIT);
        if let Some(ran) = exit.and_then(|line| line.parse::<CommandResult>().ok()) {
            self.result.program_exit_code = ran.exit_code;
            self.printouts.push(Printout::of(&ran, "The program"));
        }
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
            if let Some(calls) = &step.verifier_calls {
                let title = step.prefix() + "The model calls of the tests";
                self.sections.push(Section {
                    title,
                    transcript: Transcript::of(&calls.lines),
                });
            }
            if let Some(cost) = &step.verifier_cost {
                self.result.verifier_cost_usd.add(cost.usd);
                self.result.add_cost(cost.clone());
            }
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
        patch::trim(&mut self.diff, bytes / 4);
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
