//! `nexus eval baseline`: what changed between two reports.

mod change;
mod noise;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nexus_base::stderr;
use nexus_trial::provenance;
use serde::Serialize;

use self::change::{Change, Note, SMALLEST_FALL};
use self::noise::{Fall, Noise};
use crate::compare::pairs::{Difference, Pairs, ROUNDING, Side, Verdict};
use crate::eval_config::EvalConfig;
use crate::report::{CaseResult, Report, SCHEMA_VERSION, Summary};
use crate::statistics::Interval;

const DEEP_FALL: f64 = 0.25;

/// What the flags of `nexus eval baseline` ask for.
pub struct BaselineOptions {
    pub against: PathBuf,
    pub report: Option<PathBuf>,
    pub fail_on_score_drop: f64,
    pub fail_on_latency_p95_drop: f64,
    pub out: Option<PathBuf>,
    pub config: Option<PathBuf>,
}

#[derive(Serialize)]
struct Comparison<'a> {
    schema_version: &'a str,
    generated_at: Timestamp,
    #[serde(skip_serializing_if = "str::is_empty")]
    against_run_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    fresh_run_id: &'a str,
    summary: Totals,
    cases: &'a [Change<'a>],
    breaches: Breaches,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    new_cases: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gone_cases: Vec<&'a str>,
    /// How the trials differ in what produced them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    differences: Vec<String>,
}

#[derive(Serialize)]
struct Totals {
    against_total: usize,
    fresh_total: usize,
    against_passed: usize,
    fresh_passed: usize,
    against_errors: usize,
    fresh_errors: usize,
    against_left_out: usize,
    fresh_left_out: usize,
    pass_rate_delta: f64,
    /// These four are over the cases that have a score in both reports.
    against_mean: Option<f64>,
    fresh_mean: Option<f64>,
    score_delta: Option<f64>,
    interval: Option<Interval>,
}

#[derive(Clone, Copy, Serialize)]
struct Breaches {
    score_drop: bool,
    latency_p95_drop: bool,
    new_failures: bool,
    new_errors: bool,
    gone_cases: bool,
    /// The reports give a gate nothing to compare.
    unmeasured: bool,
}

/// Says whether nothing was breached.
pub fn baseline(options: &BaselineOptions) -> Result<bool> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let against = Report::load_last(&options.against)?;
    let fresh = match &options.report {
        Some(path) => Report::load_last(path)?,
        None => Report::load_last(&config.reports_dir(None)).context("pass --report")?,
    };
    let threshold =
        |flag: f64, configured: f64| [flag, configured].into_iter().find(|set| *set > 0.0);
    let max_fall = threshold(
        options.fail_on_score_drop,
        config.eval.baseline.fail_on_score_drop,
    );
    let max_rise = threshold(
        options.fail_on_latency_p95_drop,
        config.eval.baseline.fail_on_latency_p95_drop,
    );
    ensure!(
        max_fall <= Some(1.0),
        "a score of 0 to 1 cannot fall by more than 1; write 5% as 0.05"
    );

    let paired = Pairs::of([&against, &fresh]);
    let (pairs, difference) = (&paired.0, paired.difference());
    let falls: Vec<_> = pairs
        .values()
        .filter_map(|[before, after]| Fall::between(&before.scores(), &after.scores()))
        .collect();
    let fall = Fall::of_all(&falls);
    let unsteady = pairs.values().filter(|it| it.iter().any(Side::is_unsteady));
    let noise = Noise {
        varying: falls.iter().filter(|fall| fall.varies()).count(),
        unsteady: unsteady.count(),
    };
    let cases: Vec<_> = pairs
        .iter()
        .map(|(id, sides)| Change::between(id, sides, noise))
        .collect();
    let noted = |note| {
        let noted = cases.iter().filter(|case| case.note == Some(note));
        Vec::from_iter(noted.map(|case| case.case_id))
    };
    let summary = Totals::of(&against, &fresh, &paired, difference);

    let rises = cases.iter().filter_map(|case| match case.p95_ms {
        [Some(before), Some(after)] => Some((after - before) / before.max(1.0)),
        _ => None,
    });
    let worst_rise = rises.reduce(f64::max);
    let no_longer_timed = cases
        .iter()
        .find(|case| case.score_after.is_some() && matches!(case.p95_ms, [Some(_), None]));
    let unmeasured = match no_longer_timed {
        _ if fall.is_none() => Some("no case has a score in both reports".to_owned()),
        _ if max_rise.is_none() => None,
        Some(case) => Some(format!(
            "{} no longer has a `latency` assertion, which the latency gate reads",
            case.case_id
        )),
        None => worst_rise.is_none().then(|| {
            "no case has a `latency` assertion in both reports, which the latency gate reads"
                .to_owned()
        }),
    };
    let breaches = Breaches {
        score_drop: fall.is_some_and(|fall| match max_fall {
            Some(max) => fall.size + ROUNDING >= max,
            None => {
                let is_worse = difference.is_some_and(|it| it.verdict == Verdict::Worse);
                fall.size >= SMALLEST_FALL && (is_worse || fall.is_beyond_chance())
                    || summary.has_collapsed()
            }
        }),
        latency_p95_drop: worst_rise
            .zip(max_rise)
            .is_some_and(|(rise, max)| rise + ROUNDING >= max),
        new_failures: !noted(Note::Regression).is_empty(),
        new_errors: !noted(Note::Error).is_empty(),
        gone_cases: !noted(Note::Missing).is_empty() && max_fall.or(max_rise).is_some(),
        unmeasured: unmeasured.is_some(),
    };
    let gone = format!(
        "no longer in the report: {}",
        noted(Note::Missing).join(", ")
    );
    let findings = [
        (
            breaches.new_failures,
            format!("now failing: {}", noted(Note::Regression).join(", ")),
        ),
        (
            breaches.new_errors,
            format!("now in error: {}", noted(Note::Error).join(", ")),
        ),
        (breaches.gone_cases, gone.clone()),
        (breaches.score_drop, summary.describe_fall()),
        (
            breaches.latency_p95_drop,
            format!(
                "a case's p95 latency rose by {:.0}%",
                worst_rise.unwrap_or_default() * 100.0
            ),
        ),
        (breaches.unmeasured, unmeasured.unwrap_or_default()),
    ];
    let differences: BTreeSet<_> = cases
        .iter()
        .flat_map(|case| case.differences.clone())
        .collect();
    let comparison = Comparison {
        schema_version: SCHEMA_VERSION,
        generated_at: Timestamp::now(),
        against_run_id: &against.run_id,
        fresh_run_id: &fresh.run_id,
        summary,
        cases: &cases,
        breaches,
        new_cases: noted(Note::New),
        gone_cases: noted(Note::Missing),
        differences: differences.into_iter().collect(),
    };
    let json = serde_json::to_string_pretty(&comparison)? + "\n";
    match &options.out {
        Some(path) => std::fs::write(path, json)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().write_all(json.as_bytes())?,
    }
    if !comparison.differences.is_empty() {
        stderr::say(format_args!(
            "between the runs: {}",
            stderr::one_line(&provenance::listed(&comparison.differences))
        ));
    }
    let Totals {
        against_left_out,
        fresh_left_out,
        ..
    } = comparison.summary;
    if against_left_out + fresh_left_out > 0 {
        stderr::warn(format_args!(
            "{} of {} cases are compared; the earlier report leaves out {against_left_out} trials, and the fresh one {fresh_left_out}",
            falls.len(),
            cases.len()
        ));
    }
    if !comparison.gone_cases.is_empty() && !breaches.gone_cases {
        stderr::warn(gone);
    }
    let breached: Vec<_> = findings.iter().filter(|(breached, _)| *breached).collect();
    for (_, finding) in &breached {
        stderr::say(format_args!("breach: {}", stderr::one_line(finding)));
    }
    Ok(breached.is_empty())
}

impl Totals {
    fn of(against: &Report, fresh: &Report, pairs: &Pairs, difference: Option<Difference>) -> Self {
        let rate = |Summary { passed, total, .. }| passed as f64 / total.max(1) as f64;
        let is_left_out = |trial: &&CaseResult| trial.score.is_none();
        let left_out = |report: &Report| report.results().iter().filter(is_left_out).count();
        let [against_mean, fresh_mean] = pairs.means();
        Self {
            against_total: against.results().len(),
            fresh_total: fresh.results().len(),
            against_passed: against.summary.passed,
            fresh_passed: fresh.summary.passed,
            against_errors: against.summary.errors,
            fresh_errors: fresh.summary.errors,
            against_left_out: left_out(against),
            fresh_left_out: left_out(fresh),
            pass_rate_delta: rate(fresh.summary) - rate(against.summary),
            against_mean,
            fresh_mean,
            score_delta: difference.map(|it| it.mean),
            interval: difference.and_then(|it| it.interval),
        }
    }

    /// Few trials show no fall to be beyond chance, however deep. It must be worth more than one of them.
    fn has_collapsed(&self) -> bool {
        let (before, after) = self.against_mean.zip(self.fresh_mean).unwrap_or_default();
        let trials = self.fresh_total.saturating_sub(self.fresh_left_out) as f64;
        after <= before / 2.0
            && before - after >= DEEP_FALL
            && (before - after) * trials > 1.0 + ROUNDING
    }

    fn describe_fall(&self) -> String {
        let shown = |mean: Option<f64>, left_out| match (mean.unwrap_or_default(), left_out) {
            (mean, 0) => format!("{mean:.3}"),
            (mean, _) => format!("{mean:.3} ({left_out} left out)"),
        };
        let before = shown(self.against_mean, self.against_left_out);
        let after = shown(self.fresh_mean, self.fresh_left_out);
        format!("the mean score fell from {before} to {after}")
    }
}
