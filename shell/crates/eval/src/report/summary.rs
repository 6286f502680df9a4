//! The report for a terminal: a line for each trial, with what is amiss beneath it.

use nexus_base::one_line;

use super::data::Report;
use super::scores::{Scores, Summary};
use super::trial::Status;

pub fn render(report: &Report, colour: bool) -> String {
    let (mut text, epochs) = (String::new(), report.conditions.epochs);
    for result in report.results() {
        let shade = match result.status {
            Status::Failed => 31,
            Status::Passed => 32,
            Status::Error => 33,
        };
        let word = if colour {
            format!("\x1b[{shade}m{}\x1b[0m", result.status.word())
        } else {
            result.status.word().to_owned()
        };
        text += &format!("{word} {}\n", one_line(&result.name(epochs)));
        if let Some(change) = result.change_of_grade() {
            text += &format!("     regraded: {change}\n");
        }
        for outcome in result.outcomes() {
            let is_unchecked = outcome.skipped || outcome.partly_skipped;
            if !outcome.pass || is_unchecked || outcome.warning || result.has_reward_out_of_range()
            {
                let (kind, message) = (one_line(&outcome.kind), one_line(&outcome.message));
                text += &format!("     {kind}: {message}\n");
            }
        }
    }
    let scores = &report.scores;
    if scores.all.mean.is_some()
        && (epochs > 1 || report.conditions.agent.is_some())
        && !report.conditions.is_audit()
    {
        text += &format!("mean score {}", scores.all.mean_text());
        let last = scores
            .pass_at_k
            .last_key_value()
            .zip(scores.pass_hat_k.last_key_value());
        if let Some(((k @ 2.., any), (_, all))) = last {
            text += &format!(", pass@{k} {any:.3}, pass^{k} {all:.3}");
        }
        if let (Some(mean), 1..) = (scores.mean_with_errors_as_zero, scores.all.left_out) {
            text += &format!("; {mean:.3} if those left out count as 0");
        }
        text += "\n";
    }
    if let Some(note) = scores.note_on_range() {
        text += &format!("{note}\n");
    }
    for note in report.notes() {
        text += &format!("{note}\n");
    }
    if let skipped @ 1.. = report.summary.skipped_rubrics {
        text += &format!(
            "{skipped} rubric{} skipped; --full asks the judge\n",
            if skipped == 1 { "" } else { "s" }
        );
    }
    text + &format!(
        "{}, {} in all\n",
        report.summary.tally(),
        report.summary.total
    )
}

impl Report {
    /// What a regrade changed, and the passes that are counted apart.
    pub fn notes(&self) -> Vec<String> {
        let Summary {
            changed_grades,
            dependent_passes,
            ..
        } = self.summary;
        let regraded = self
            .results()
            .iter()
            .filter(|it| it.recorded.is_some() && it.score.is_some())
            .count();
        let of_regrade =
            (regraded > 0).then(|| format!("grades that changed: {changed_grades} of {regraded}"));
        let of_passes = (dependent_passes > 0).then(|| {
            format!("passes that depend on the agent's changes to what the tests run: {dependent_passes}")
        });
        of_regrade.into_iter().chain(of_passes).collect()
    }
}

impl Scores {
    pub fn note_on_range(&self) -> Option<String> {
        let count = self.rewards_out_of_range;
        (count > 0).then(|| format!("the reward is outside 0 to 1 in {count} of the trials, so the mean is no share of the tasks"))
    }
}

impl Summary {
    pub fn tally(&self) -> String {
        let errors = match self.errors {
            0 => String::new(),
            1 => ", 1 error".to_owned(),
            many => format!(", {many} errors"),
        };
        format!("{} passed, {} failed{errors}", self.passed, self.failed)
    }
}
