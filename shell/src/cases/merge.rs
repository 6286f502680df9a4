//! `nexus eval merge`: one report from those of a run's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::eval_config::EvalConfig;
use super::ledger::{self, Trials};
use super::report::{self, Conditions, Report, html};

#[derive(Args)]
pub struct MergeOptions {
    /// Each is a report.json, its folder, or a folder of runs in which each shard's last counts
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// Where the merged reports go [default: tests/eval/reports]
    #[arg(long, value_name = "DIR")]
    report_dir: Option<PathBuf>,
}

/// Says whether every trial passed.
pub fn merge(options: &MergeOptions) -> Result<bool> {
    let mut parts = Vec::new();
    for path in &options.reports {
        let runs = report::runs_at(path)?.into_iter().rev();
        let mut runs = runs
            .map(|run| Ok((Report::load(&run)?, run)))
            .collect::<Result<Vec<_>>>()?;
        // An earlier merge may lie among the shards.
        let has_shards = runs.iter().any(|(run, _)| run.conditions.shard.is_some());
        let mut seen = BTreeSet::new();
        runs.retain(|(run, _)| {
            let shard = run.conditions.shard.map(|shard| shard.index);
            shard.is_some() == has_shards && seen.insert(shard)
        });
        parts.extend(runs);
    }
    let conditions = common_conditions(&parts)?;
    let share = html::share(parts.iter().map(|(part, _)| part.results().len()).sum());
    let mut trials = Trials::new();
    let mut files_read = BTreeMap::new();
    for (part, path) in parts {
        let folder = if path.is_dir() {
            path.clone()
        } else {
            path.with_file_name(".")
        };
        // With report.json alone, the page has the results and no transcripts.
        let mut details = ledger::read(&folder, share, |_| true).unwrap_or_default();
        for result in part.cases.into_iter().flatten() {
            let (key, name) = (result.key(), result.name(conditions.epochs));
            let mut trial = details.remove(&key).unwrap_or_default();
            trial.result = result;
            for (file, digest) in &trial.files_read {
                let first = files_read
                    .entry(file.clone())
                    .or_insert_with(|| digest.clone());
                ensure!(
                    first == digest,
                    "{file} changed between the trials, so they are not of one agent; run the shards again"
                );
            }
            ensure!(
                trials.insert(key, trial).is_none(),
                "{name} is in {} and in another report; give each shard once",
                path.display()
            );
        }
    }
    let folder =
        report::new_folder(&EvalConfig::default().reports_dir(options.report_dir.as_deref()))?;
    report::publish(
        &folder,
        conditions,
        &trials.into_values().collect::<Vec<_>>(),
    )
}

/// Refuses parts that are not of one run, or not all of it.
fn common_conditions(parts: &[(Report, PathBuf)]) -> Result<Conditions> {
    let shared = |part: &Report| {
        let count = part.conditions.shard.map(|shard| shard.count);
        (
            Conditions {
                shard: None,
                ..part.conditions.clone()
            },
            count,
        )
    };
    let (first, first_path) = parts.first().context("there is no report to merge")?;
    for (part, path) in parts {
        ensure!(
            shared(part) == shared(first),
            "{} and {} are not of one run: they differ in the agent, the model, the mode, the epochs, the selection or the number of shards",
            first_path.display(),
            path.display()
        );
    }
    let (conditions, count) = shared(first);
    let given: BTreeSet<_> = parts
        .iter()
        .filter_map(|(part, _)| Some(part.conditions.shard?.index))
        .collect();
    let count = count.unwrap_or_default();
    if let Some(missing) = (0..count).find(|index| !given.contains(index)) {
        bail!("shard {missing}/{count} is missing; give its report too");
    }
    Ok(Conditions {
        selection: None,
        ..conditions
    })
}
