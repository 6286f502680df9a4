//! What a run comes to, in the words that the terminal, `summary.md` and the page share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::data::Report;
use super::result::{CaseResult, Status};
use super::scores::Summary;
use super::wording::{counted, dollars};

/// The trials that ended badly for one reason.
pub struct Problem<'a> {
    pub status: Status,
    pub reason: String,
    pub trials: Vec<&'a CaseResult>,
}

impl Problem<'_> {
    /// Such as "3 failed" or "1 error".
    pub fn count(&self) -> String {
        match self.status {
            Status::Error => counted(self.trials.len(), "error"),
            _ => format!("{} failed", self.trials.len()),
        }
    }

    /// What its trials say, if they all say the same.
    pub fn common_message(&self) -> Option<&str> {
        let mut messages = self
            .trials
            .iter()
            .map(|it| Some(it.fault()?.message.as_str()));
        let first = messages.next()?;
        first.filter(|_| messages.all(|other| other == first))
    }
}

impl Report {
    /// The commonest first.
    pub fn problems(&self) -> Vec<Problem<'_>> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for trial in self.results() {
            if let Some(reason) = trial.reason() {
                by_reason
                    .entry((trial.status, reason))
                    .or_default()
                    .push(trial);
            }
        }
        let problems = by_reason
            .into_iter()
            .map(|((status, reason), trials)| Problem {
                status,
                reason,
                trials,
            });
        let mut problems = Vec::from_iter(problems);
        problems.sort_by_key(|problem| Reverse(problem.trials.len()));
        problems
    }

    /// The score, and what it took. An audit has neither.
    pub fn figures(&self) -> Vec<String> {
        if self.conditions.is_audit() {
            return Vec::new();
        }
        let (scores, all) = (&self.scores, &self.scores.all);
        let mut score = format!("mean score {}", all.mean_text());
        score.extend(
            all.interval_text()
                .map(|bounds| format!(", 95% interval {bounds}")),
        );
        let last = scores
            .pass_at_k
            .last_key_value()
            .zip(scores.pass_hat_k.last_key_value());
        if let Some(((k @ 2.., any), (_, every))) = last {
            score += &format!(", pass@{k} {any:.3}, pass^{k} {every:.3}");
        }
        if let (Some(mean), 1..) = (scores.mean_with_errors_as_zero, all.left_out) {
            score += &format!("; {mean:.3} if those left out count as 0");
        }
        let (input, output, cost) = (all.input_tokens, all.output_tokens, dollars(&all.cost_usd));
        let mut spent = format!("{input} tokens in, {output} out, cost {cost}");
        if !all.verifier_cost_usd.is_nothing() {
            spent += &format!(
                ", of which {} for the tests' own model calls",
                dollars(&all.verifier_cost_usd.0)
            );
        }
        all.mean.map(|_| score).into_iter().chain([spent]).collect()
    }

    /// What a reader must know to take the score rightly.
    pub fn notes(&self) -> Vec<String> {
        let Summary {
            changed_grades,
            dependent_passes,
            skipped_rubrics,
            ..
        } = self.summary;
        let is_regraded = |it: &&CaseResult| it.recorded.is_some() && it.score.is_some();
        let regraded = self.results().iter().filter(is_regraded).count();
        let out_of_range = self.scores.rewards_out_of_range;
        let notes = [
            (
                out_of_range,
                format!(
                    "the reward is outside 0 to 1 in {out_of_range} of the trials, so the mean is no share of the tasks"
                ),
            ),
            (
                regraded,
                format!("grades that changed: {changed_grades} of {regraded}"),
            ),
            (
                dependent_passes,
                format!(
                    "passes that depend on the agent's changes to what the tests run: {dependent_passes}"
                ),
            ),
            (
                skipped_rubrics,
                format!(
                    "{} skipped; --full asks the judge, which --config or a suite's `judge` names",
                    counted(skipped_rubrics, "rubric")
                ),
            ),
        ];
        notes
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, note)| note)
            .collect()
    }
}

impl Summary {
    pub fn tally(&self) -> String {
        let errors = (self.errors > 0).then(|| format!(", {}", counted(self.errors, "error")));
        format!(
            "{} passed, {} failed{}",
            self.passed,
            self.failed,
            errors.unwrap_or_default()
        )
    }
}
