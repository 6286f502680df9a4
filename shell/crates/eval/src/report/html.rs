//! The self-contained page. The template escapes every value, and its policy allows no script.

use std::collections::BTreeMap;

use askama::Template;
use nexus_base::shorten;
use nexus_grading::AssertionResult;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::data::Report;
use super::scores::Group;
use super::transcript::Speaker;
use super::trial::{Status, TrialReport};

/// What all trials together may show.
const PAGE_BYTES: usize = 12 << 20;
pub const MAX_TRIAL_BYTES: usize = 2 << 20;
const MIN_TRIAL_BYTES: usize = 2 << 10;
/// An open trial must be laid out, which is what takes a browser its time.
const MAX_OPEN: usize = 3;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    /// The report, or `None` for recordings, which are shown and not scored.
    report: Option<&'a Report>,
    epochs: u32,
    /// Failures first.
    trials: Vec<&'a TrialReport>,
    /// By case, each trial's place in `trials`, in the order of the epochs.
    places: BTreeMap<&'a str, BTreeMap<u32, usize>>,
}

/// What each of so many trials may show.
pub fn share(trials: usize) -> usize {
    (PAGE_BYTES / trials.max(1)).clamp(MIN_TRIAL_BYTES, MAX_TRIAL_BYTES)
}

pub fn of_report(report: &Report, trials: &[TrialReport]) -> askama::Result<String> {
    Page::new(Some(report), trials).render()
}

pub fn of_recordings(trials: &[TrialReport]) -> askama::Result<String> {
    Page::new(None, trials).render()
}

impl<'a> Page<'a> {
    fn new(report: Option<&'a Report>, trials: &'a [TrialReport]) -> Self {
        let (mut trials, mut places) =
            (Vec::from_iter(trials), BTreeMap::<_, BTreeMap<_, _>>::new());
        trials.sort_by_key(|trial| trial.result.status);
        for (place, TrialReport { result, .. }) in trials.iter().enumerate() {
            places
                .entry(result.case_id.as_str())
                .or_default()
                .insert(result.epoch, place);
        }
        Self {
            report,
            epochs: trials
                .iter()
                .map(|trial| trial.result.epoch)
                .max()
                .unwrap_or(1),
            trials,
            places,
        }
    }

    fn is_open(&self, place: &usize) -> bool {
        self.trials.len() == 1
            || *place < MAX_OPEN && self.trials[*place].result.status != Status::Passed
    }

    fn lowest_first<'b>(
        &self,
        groups: &'b BTreeMap<String, Group>,
    ) -> Vec<(&'b String, &'b Group)> {
        let (mut groups, mean) = (Vec::from_iter(groups), |group: &Group| {
            group.mean.unwrap_or_default()
        });
        groups.sort_by(|(_, a), (_, b)| mean(a).total_cmp(&mean(b)));
        groups
    }

    fn trials_of(&self, case_id: &str) -> Vec<(usize, &TrialReport)> {
        let places = self
            .places
            .get(case_id)
            .into_iter()
            .flat_map(BTreeMap::values);
        places.map(|place| (*place, self.trials[*place])).collect()
    }

    /// A result is whole in `report.json`, and may be as long as an answer.
    fn brief(&self, text: impl ToString) -> String {
        let mut text = text.to_string();
        shorten(&mut text, share(self.trials.len()).min(64 << 10) / 4);
        text
    }

    /// An assertion's details, without what the page shows elsewhere.
    fn diagnostics(&self, outcome: &AssertionResult) -> Option<String> {
        let mut shown = outcome.diagnostics.as_object()?.clone();
        shown.retain(|key, _| !["output", "rubric"].contains(&key.as_str()));
        (!shown.is_empty())
            .then(|| self.brief(format_args!("{:#}", serde_json::Value::from(shown))))
    }

    /// The address of a trial's folder. Only a report's page lies beside that.
    fn link_to(&self, folder: &str) -> Option<String> {
        const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-');
        self.report
            .map(|_| format!("./{}/", utf8_percent_encode(folder, NOT_IN_A_PATH)))
    }

    /// Runs of lines, each with its class.
    fn diff_runs(&self, diff: &str) -> Vec<(&'static str, String)> {
        let class = |line: &str| match line.as_bytes() {
            [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => "file",
            [b'+', ..] => "PASS",
            [b'-', ..] => "FAIL",
            _ => "dim",
        };
        let lines: Vec<_> = diff.split_inclusive('\n').collect();
        let runs = lines.chunk_by(|a, b| class(a) == class(b));
        runs.map(|run| (class(run[0]), run.concat())).collect()
    }
}

impl Group {
    fn cost_text(&self) -> String {
        dollars(&self.cost_usd)
    }

    fn percent(&self) -> String {
        format!(
            "{:.0}",
            self.mean.unwrap_or_default().clamp(0.0, 1.0) * 100.0
        )
    }
}

fn dollars(cost: &Option<f64>) -> String {
    match cost {
        None => "unknown".to_owned(),
        Some(cost @ ..1.0) => format!("${cost:.4}"),
        Some(cost) => format!("${cost:.2}"),
    }
}
