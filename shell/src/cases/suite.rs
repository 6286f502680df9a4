//! `nexus eval run`: finds the cases, grades them side by side, and writes the reports.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};

use super::eval_config::EvalConfig;
use super::grade::{Graded, Grader};
use super::report;
use crate::bundle::{self, About, CASE_FILE};
use crate::env::variable;
use crate::run::Settings;
use crate::{output, signals, stderr, wasm, workers};

#[derive(Args)]
#[command(group = ArgGroup::new("fresh").multiple(true))]
pub struct RunOptions {
    /// Run only this case; may be repeated
    #[arg(long, value_name = "ID", value_parser = super::case_id)]
    case: Vec<String>,
    /// The folder of cases [default: tests/eval/cases]
    #[arg(long, value_name = "DIR")]
    cases_dir: Option<PathBuf>,
    /// Where each run's reports go [default: tests/eval/reports]
    #[arg(long, value_name = "DIR")]
    report_dir: Option<PathBuf>,
    /// Run the cases that have all of these tags
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<String>,
    /// Replace core.models.default
    #[arg(long, value_name = "ROLE")]
    pub(super) model: Option<String>,
    /// How many cases run at once [default: the number of CPUs, 4 at most]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    parallel: usize,
    /// If false, the report's mode reads `full`; nothing else changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true",
          default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    deterministic: bool,
    /// Also grade `semantic` assertions, with the judge in --config
    #[arg(long, group = "fresh")]
    pub(super) full: bool,
    /// Run each case for real, from its inputs and its workspace
    #[arg(long, group = "fresh")]
    pub live: bool,
    /// Store the new recording, command results and verdicts in each case
    #[arg(long, requires = "fresh")]
    pub(super) update: bool,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Says whether every case passed.
pub fn run(options: &RunOptions, mut settings: Settings) -> Result<bool> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let (cases_dir, reports_dir) = (
        config.cases_dir(options.cases_dir.as_deref()),
        config.reports_dir(options.report_dir.as_deref()),
    );
    let cases = select(&cases_dir, options)?;
    // Made first, so that a bad folder costs no live run.
    let folder = report::new_folder(&reports_dir)?;
    let all_cases = cases_dir
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let recorded = all_cases
        .flat_map(|case| [bundle::JOURNAL_FOLDER, bundle::CHECKS_FILE].map(|name| case.join(name)));
    settings.hide(recorded.chain([reports_dir, folder.clone()]));
    let settings = &settings;
    let graded = grade_all(
        &cases,
        &Grader {
            options,
            settings,
            config: &config,
        },
        options.parallel,
    );

    let mode = if options.full || !options.deterministic {
        "full"
    } else {
        "deterministic"
    };
    let report = report::write(&folder, mode, &graded)?;
    let colour = std::io::stdout().is_terminal() && variable("NO_COLOR").is_none();
    output::stdout(report.summary_text(colour).as_bytes())?;
    stderr::say(format_args!(
        "report: {}",
        folder.join(report::JSON_FILE).display()
    ));
    if let Some(signal) = signals::caught() {
        bail!("stopped by {signal}");
    }
    Ok(report.summary.failed == 0)
}

fn select(folder: &Path, options: &RunOptions) -> Result<Vec<PathBuf>> {
    ensure!(
        !folder.join(CASE_FILE).exists(),
        "{} is one case; give the folder above it as --cases-dir, and its name as --case",
        folder.display()
    );
    let mut cases: Vec<_> = match &options.case[..] {
        ids @ [_, ..] => ids.iter().map(|id| folder.join(id)).collect(),
        [] => (folder.read_dir().with_context(|| {
            format!(
                "cannot list the cases in {}; set --cases-dir",
                folder.display()
            )
        })?)
        .flatten()
        .filter(|entry| {
            entry.path().is_dir() && !entry.file_name().to_string_lossy().starts_with(['.', '_'])
        })
        .map(|entry| entry.path())
        .collect(),
    };
    ensure!(
        !cases.is_empty(),
        "there are no cases in {}",
        folder.display()
    );
    for case in &cases {
        ensure!(case.is_dir(), "there is no case at {}", case.display());
    }
    let wanted: Vec<_> = options
        .tags
        .iter()
        .map(|tag| tag.trim())
        .filter(|tag| !tag.is_empty())
        .collect();
    // A case whose tags cannot be read stays in, and fails as it loads.
    let is_tagged = |about: About| {
        wanted
            .iter()
            .all(|tag| about.tags.iter().flatten().any(|has| has == tag))
    };
    cases.retain(|case| {
        wanted.is_empty() || bundle::read_yaml(&case.join(CASE_FILE)).map_or(true, is_tagged)
    });
    ensure!(
        !cases.is_empty(),
        "no case in {} has the tags {}",
        folder.display(),
        wanted.join(", ")
    );
    cases.sort();
    cases.dedup();
    Ok(cases)
}

fn grade_all(cases: &[PathBuf], grader: &Grader, parallel: usize) -> Vec<Graded> {
    let wanted = if parallel == 0 {
        workers::cpus().min(4)
    } else {
        parallel
    };
    let progress = stderr::progress_bar(Some(cases.len() as u64), 0);
    let (next, results) = (
        AtomicUsize::new(0),
        cases
            .iter()
            .map(|case| (case, OnceLock::new()))
            .collect::<Vec<_>>(),
    );
    wasm::prepare();
    workers::run(wanted.min(cases.len()), || {
        while let Some((case, result)) = results.get(next.fetch_add(1, Ordering::Relaxed)) {
            result.get_or_init(|| grader.grade(case));
            progress.inc(1);
        }
    });
    progress.finish_and_clear();
    let mut graded: Vec<_> = results
        .into_iter()
        .filter_map(|(_, result)| result.into_inner())
        .collect();
    graded.sort_by(|a, b| a.result.case_id.cmp(&b.result.case_id));
    graded
}
