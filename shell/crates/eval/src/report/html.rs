//! The self-contained page. The template escapes every value, and its policy allows only our script.

use std::borrow::Cow;
use std::collections::BTreeMap;

use askama::Template;
use base64::Engine;
use nexus_base::shorten;
use nexus_grading::AssertionResult;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::data::Report;
use super::patch;
use super::result::{CaseResult, Status};
use super::scores::Group;
use super::transcript::Speaker;
use super::trial::TrialReport;
use super::wording::{dollars, plain};

const SCRIPT: &str = include_str!("../../templates/report.js");
/// What all trials together may show.
const PAGE_BYTES: usize = 12 << 20;
const VIEW_BYTES: usize = 64 << 20;
pub const MAX_TRIAL_BYTES: usize = 2 << 20;
const MIN_TRIAL_BYTES: usize = 2 << 10;
/// Beyond this, the best tasks are left out.
const MAX_TRIALS: usize = 5000;
/// An open trial must be laid out, which is what takes a browser its time.
const MAX_OPEN: usize = 3;
const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    /// The report, or `None` for recordings, which are shown and not scored.
    report: Option<&'a Report>,
    epochs: u32,
    /// The worst first.
    tasks: Vec<Task<'a>>,
    shown: usize,
    left_out: usize,
}

struct Task<'a> {
    id: &'a str,
    scores: Option<&'a Group>,
    /// In the order of their epochs.
    trials: Vec<&'a TrialReport>,
}

/// What each of so many trials may show.
pub fn share(trials: usize) -> usize {
    (PAGE_BYTES / trials.max(1)).clamp(MIN_TRIAL_BYTES, MAX_TRIAL_BYTES)
}

/// Likewise, where they were asked for to be read.
pub fn share_of_view(trials: usize) -> usize {
    (VIEW_BYTES / trials.max(1)).max(MIN_TRIAL_BYTES)
}

pub fn of_report(report: &Report, trials: &[TrialReport]) -> askama::Result<String> {
    Page::new(Some(report), trials).render()
}

pub fn of_recordings(trials: &[TrialReport]) -> askama::Result<String> {
    Page::new(None, trials).render()
}

impl<'a> Page<'a> {
    fn new(report: Option<&'a Report>, trials: &'a [TrialReport]) -> Self {
        let mut by_case = BTreeMap::<_, Vec<_>>::new();
        for (place, trial) in trials.iter().enumerate() {
            by_case
                .entry(trial.result.case_id.as_str())
                .or_default()
                .push((place, trial));
        }
        let mut by_case = Vec::from_iter(by_case);
        by_case.sort_by_cached_key(|(_, own)| {
            let results = || own.iter().map(|(_, trial)| &trial.result);
            let worst = results().map(|it| (it.status, it.reason())).min();
            (results().filter(|it| it.pass).count(), worst, own[0].0)
        });
        let (mut tasks, mut shown) = (Vec::new(), 0);
        for (id, own) in by_case {
            if shown >= MAX_TRIALS {
                break;
            }
            shown += own.len();
            tasks.push(Task {
                id,
                scores: report.and_then(|report| report.scores.by_case.get(id)),
                trials: own.into_iter().map(|(_, trial)| trial).collect(),
            });
        }
        let epochs = trials.iter().map(|trial| trial.result.epoch).max();
        Self {
            report,
            epochs: epochs.unwrap_or(1),
            tasks,
            shown,
            left_out: trials.len() - shown,
        }
    }

    fn script_digest(&self) -> String {
        base64::engine::general_purpose::STANDARD.encode(Sha256::digest(SCRIPT))
    }

    fn is_open(&self, result: &CaseResult) -> bool {
        let is_among_few = self
            .report
            .is_some_and(|it| it.summary.total - it.summary.passed <= MAX_OPEN);
        self.shown == 1 || is_among_few && result.status != Status::Passed
    }

    /// It is the same in every run's page.
    fn anchor(&self, result: &CaseResult) -> String {
        format!(
            "trial-{}-{}",
            utf8_percent_encode(&result.case_id, NOT_IN_A_PATH),
            result.epoch
        )
    }

    fn lowest_first<'b>(
        &self,
        groups: &'b BTreeMap<String, Group>,
    ) -> Vec<(&'b String, &'b Group)> {
        let mean = |group: &Group| group.mean.unwrap_or_default();
        let mut groups = Vec::from_iter(groups);
        groups.sort_by(|(_, a), (_, b)| mean(a).total_cmp(&mean(b)));
        groups
    }

    fn plain<'b>(&self, text: &'b str) -> Cow<'b, str> {
        plain(text)
    }

    /// A result is whole in `report.json`, and may be as long as an answer.
    fn brief(&self, text: impl ToString) -> String {
        let mut text = plain(&text.to_string()).into_owned();
        shorten(&mut text, share(self.shown).min(64 << 10) / 4);
        text
    }

    /// What went wrong, for the trial's row.
    fn gist(&self, result: &CaseResult) -> String {
        let message = plain(result.fault().map_or("", |fault| &fault.message));
        message.chars().take(240).collect()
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
        self.report
            .map(|_| format!("./{}/", utf8_percent_encode(folder, NOT_IN_A_PATH)))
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

impl Status {
    /// Tells them apart where colour does not.
    fn sign(self) -> char {
        match self {
            Self::Failed => '✗',
            Self::Error => '!',
            Self::Passed => '✓',
        }
    }
}
