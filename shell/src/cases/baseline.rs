//! `nexus eval baseline`: what changed between two reports.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::eval_config::EvalConfig;
use super::report::{self, CaseResult, Report, SCHEMA_VERSION, Status, Summary};
use crate::grading::{LatencyFigures, TokenFigures};
use crate::stderr;

/// So that a drop of exactly the threshold is not lost to rounding.
const EPSILON: f64 = 1e-9;

#[derive(Args)]
pub struct BaselineOptions {
    /// The earlier report, its folder, or a folder of runs of which it is the last
    #[arg(long, value_name = "REPORT")]
    against: PathBuf,
    /// The fresh report, likewise [default: tests/eval/reports]
    #[arg(long, value_name = "REPORT")]
    report: Option<PathBuf>,
    /// Fail if the pass rate falls by this much, such as 0.05
    #[arg(
        long,
        value_name = "RATE",
        default_value_t = 0.0,
        hide_default_value = true
    )]
    fail_on_score_drop: f64,
    /// Fail if a case gets slower: its p95 latency rises by this fraction
    #[arg(
        long,
        value_name = "FRACTION",
        default_value_t = 0.0,
        hide_default_value = true
    )]
    fail_on_latency_p95_drop: f64,
    /// Write the comparison here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Serialize)]
struct Comparison<'a> {
    schema_version: &'a str,
    generated_at: Timestamp,
    #[serde(skip_serializing_if = "str::is_empty")]
    against_run_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    fresh_run_id: &'a str,
    summary: PassCounts,
    cases: &'a [Change<'a>],
    breaches: Breaches,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    new_cases: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gone_cases: Vec<&'a str>,
}

#[derive(Serialize)]
struct PassCounts {
    against_total: usize,
    fresh_total: usize,
    against_passed: usize,
    fresh_passed: usize,
    against_errors: usize,
    fresh_errors: usize,
    pass_rate_delta: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Breaches {
    score_drop: bool,
    latency_p95_drop: bool,
    new_failures: bool,
    new_errors: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Note {
    New,
    Missing,
    Regression,
    Recovery,
    /// It passed, and now has no grade.
    Error,
}

#[derive(Serialize)]
struct Change<'a> {
    case_id: &'a str,
    pass_before: bool,
    pass_after: bool,
    score_delta: i8,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_p50_ms_after: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_p95_ms_after: Option<i64>,
    latency_p50_ms_delta: i64,
    latency_p95_ms_delta: i64,
    tokens_delta: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Note>,
    #[serde(skip)]
    latency_p95_ms_before: i64,
}

/// What a report says of one case. A figure that no assertion measured is 0.
#[derive(Clone, Copy, Default)]
struct Measured {
    pass: bool,
    p50_ms: i64,
    p95_ms: i64,
    tokens: i64,
}

impl Measured {
    fn of(case: &CaseResult) -> Self {
        fn first<T: DeserializeOwned + Default>(case: &CaseResult, kind: &str) -> T {
            let first = case.outcomes().iter().find(|outcome| outcome.kind == kind);
            first
                .and_then(|outcome| T::deserialize(&outcome.diagnostics).ok())
                .unwrap_or_default()
        }

        let latency: LatencyFigures = first(case, LatencyFigures::KIND);
        let tokens: TokenFigures = first(case, TokenFigures::KIND);
        let [p50_ms, p95_ms, tokens] = [
            latency.p50_ms,
            latency.p95_ms,
            tokens.total_input.saturating_add(tokens.total_output),
        ]
        .map(|figure| i64::try_from(figure).unwrap_or(i64::MAX));
        Self {
            pass: case.pass,
            p50_ms,
            p95_ms,
            tokens,
        }
    }
}

impl<'a> Change<'a> {
    fn between(case_id: &'a str, before: Option<&CaseResult>, after: Option<&CaseResult>) -> Self {
        let is_error = after.is_some_and(|case| case.status == Status::Error);
        let (before, after) = (before.map(Measured::of), after.map(Measured::of));
        let (note, score_delta) = match (before.map(|case| case.pass), after.map(|case| case.pass))
        {
            (None, _) => (Some(Note::New), 0),
            (_, None) => (Some(Note::Missing), 0),
            (Some(true), Some(false)) if is_error => (Some(Note::Error), 0),
            (Some(true), Some(false)) => (Some(Note::Regression), -1),
            (Some(false), Some(true)) => (Some(Note::Recovery), 1),
            _ => (None, 0),
        };
        let (from, to) = before.zip(after).unwrap_or_default();
        let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
        Self {
            case_id,
            pass_before: before.pass,
            pass_after: after.pass,
            score_delta,
            latency_p50_ms_after: (after.p50_ms != 0).then_some(after.p50_ms),
            latency_p95_ms_after: (after.p95_ms != 0).then_some(after.p95_ms),
            latency_p50_ms_delta: to.p50_ms - from.p50_ms,
            latency_p95_ms_delta: to.p95_ms - from.p95_ms,
            tokens_delta: to.tokens - from.tokens,
            note,
            latency_p95_ms_before: before.p95_ms,
        }
    }
}

/// Says whether nothing was breached.
pub fn baseline(options: &BaselineOptions) -> Result<bool> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let against = load(&options.against)?;
    let fresh = match &options.report {
        Some(path) => load(path)?,
        None => load(&config.reports_dir(None)).context("pass --report")?,
    };
    ensure!(
        options
            .fail_on_score_drop
            .max(config.eval.baseline.fail_on_score_drop)
            <= 1.0,
        "the pass rate cannot fall by more than 1; write 5% as 0.05"
    );

    let mut pairs = BTreeMap::<&str, [Option<&CaseResult>; 2]>::new();
    for (side, report) in [&against, &fresh].into_iter().enumerate() {
        // A case's worst epoch stands for it.
        for trial in report.results() {
            let worst = &mut pairs.entry(&trial.case_id).or_default()[side];
            if worst.is_none_or(|worst| trial.status < worst.status) {
                *worst = Some(trial);
            }
        }
    }
    let cases: Vec<_> = pairs
        .into_iter()
        .map(|(id, [before, after])| Change::between(id, before, after))
        .collect();
    let noted = |note| {
        cases
            .iter()
            .filter(|case| case.note == Some(note))
            .map(|case| case.case_id)
            .collect::<Vec<_>>()
    };

    let rate = |Summary { passed, total, .. }| passed as f64 / total.max(1) as f64;
    let pass_rate_delta = rate(fresh.summary) - rate(against.summary);
    let reaches = |change: f64, flag: f64, configured: f64| {
        [flag, configured]
            .into_iter()
            .find(|set| *set > 0.0)
            .is_some_and(|set| change + EPSILON >= set)
    };
    let (thresholds, timed) = (
        &config.eval.baseline,
        cases.iter().filter(|case| case.latency_p95_ms_before > 0),
    );
    let worst_rise = timed
        .map(|case| case.latency_p95_ms_delta as f64 / case.latency_p95_ms_before as f64)
        .fold(0.0, f64::max);
    let breaches = Breaches {
        score_drop: reaches(
            -pass_rate_delta,
            options.fail_on_score_drop,
            thresholds.fail_on_score_drop,
        ),
        latency_p95_drop: reaches(
            worst_rise,
            options.fail_on_latency_p95_drop,
            thresholds.fail_on_latency_p95_drop,
        ),
        new_failures: !noted(Note::Regression).is_empty(),
        new_errors: !noted(Note::Error).is_empty(),
    };
    let comparison = Comparison {
        schema_version: SCHEMA_VERSION,
        generated_at: Timestamp::now(),
        against_run_id: &against.run_id,
        fresh_run_id: &fresh.run_id,
        summary: PassCounts {
            against_total: against.summary.total,
            fresh_total: fresh.summary.total,
            against_passed: against.summary.passed,
            fresh_passed: fresh.summary.passed,
            against_errors: against.summary.errors,
            fresh_errors: fresh.summary.errors,
            pass_rate_delta,
        },
        cases: &cases,
        breaches,
        new_cases: noted(Note::New),
        gone_cases: noted(Note::Missing),
    };
    let json = serde_json::to_string_pretty(&comparison)? + "\n";
    match &options.out {
        Some(path) => std::fs::write(path, json)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().write_all(json.as_bytes())?,
    }
    if !comparison.gone_cases.is_empty() {
        stderr::warn(format_args!(
            "no longer in the report: {}",
            comparison.gone_cases.join(", ")
        ));
    }
    let findings = [
        (
            breaches.new_failures,
            format!("now failing: {}", noted(Note::Regression).join(", ")),
        ),
        (
            breaches.new_errors,
            format!("now in error: {}", noted(Note::Error).join(", ")),
        ),
        (
            breaches.score_drop,
            format!("the pass rate fell by {:.3}", -pass_rate_delta),
        ),
        (
            breaches.latency_p95_drop,
            format!("a case's p95 latency rose by {:.0}%", worst_rise * 100.0),
        ),
    ];
    let breached: Vec<_> = findings.iter().filter(|(breached, _)| *breached).collect();
    for (_, finding) in &breached {
        stderr::say(format_args!("breach: {}", stderr::one_line(finding)));
    }
    Ok(breached.is_empty())
}

/// Of a folder of runs, the last.
fn load(path: &Path) -> Result<Report> {
    Report::load(report::runs_at(path)?.last().map_or(path, PathBuf::as_path))
}
