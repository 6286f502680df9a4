//! `nexus eval merge`: one report from those of a run's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_base::paths;
use nexus_trial::provenance;

use crate::eval_config::EvalConfig;
use crate::report::{self, CaseResult, Conditions, Report, Ticker, html};
use crate::run_log::{self, Plan, TrialReports};

/// Says whether every trial passed.
pub fn merge(reports: &[PathBuf], report_dir: Option<&Path>) -> Result<bool> {
    let mut parts = Vec::new();
    for path in reports {
        let runs = report::runs_at(path)?.into_iter().rev();
        let runs = runs
            .map(|run| Ok((shard_of(&run)?, run)))
            .collect::<Result<Vec<_>>>()?;
        // An earlier merge may lie among the shards.
        let has_shards = runs.iter().any(|(shard, _)| shard.is_some());
        let mut seen = BTreeSet::new();
        for (shard, run) in runs {
            if shard.is_some() == has_shards && seen.insert(shard) {
                parts.push((Report::load(&run)?.into_finished()?, run));
            }
        }
    }
    let conditions = common_conditions(&parts)?;
    let share = html::share(parts.iter().map(|(part, _)| part.results().len()).sum());
    let reports_dir = EvalConfig::default().reports_dir(report_dir);
    let mut trials = TrialReports::new();
    let mut files_read = BTreeMap::new();
    for (part, path) in parts {
        let folder = if path.is_dir() {
            path.clone()
        } else {
            path.with_file_name(".")
        };
        // With report.json alone, the page has the results and no transcripts.
        let mut details = run_log::read(&folder, share, |_| true).unwrap_or_default();
        for result in part.cases.into_iter().flatten() {
            let (key, name) = (result.key(), result.name(conditions.epochs));
            let mut trial = details.remove(&key).unwrap_or_default();
            // A report of format 2 has it only among the details.
            let provenance = result.provenance.clone().or(trial.result.provenance);
            trial.result = CaseResult {
                folder: result
                    .folder
                    .as_ref()
                    .map(|it| from_merged(&folder.join(it), &reports_dir)),
                provenance,
                ..result
            };
            for (file, source) in trial.result.provenance.iter().flat_map(|it| &it.named) {
                let digest = &source.contents.digest().to_owned();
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
    let folder = report::new_folder(&reports_dir)?;
    let (trials, mut ticker) = (
        Vec::from_iter(trials.into_values()),
        Ticker::for_stdout(conditions.epochs),
    );
    trials.iter().for_each(|trial| ticker.print(&trial.result));
    report::publish(&folder, conditions, &trials)?.announce(&folder)
}

/// The way to a trial's folder, which stays with its shard, from a run in `reports`.
fn from_merged(trial: &Path, reports: &Path) -> String {
    let [trial, reports] = [trial, reports].map(paths::resolve);
    let shared = trial
        .iter()
        .zip(&reports)
        .take_while(|(a, b)| a == b)
        .count();
    let down = PathBuf::from_iter(trial.iter().skip(shared));
    format!(
        "{}{}",
        "../".repeat(reports.iter().count() - shared + 1),
        down.display()
    )
}

/// The index of the shard that a run took, whether or not it finished.
fn shard_of(run: &Path) -> Result<Option<u64>> {
    let shard = match Plan::load(run).filter(|_| report::is_unfinished(run)) {
        Some(plan) => Some(plan.run.selection.shard).filter(|shard| shard.count > 1),
        None => Report::load(run)?.conditions.shard,
    };
    Ok(shard.map(|shard| shard.index))
}

/// Refuses parts that are not of one run, or not all of it.
fn common_conditions(parts: &[(Report, PathBuf)]) -> Result<Conditions> {
    let shared = |part: &Report| {
        let mut conditions = part.conditions.clone();
        (conditions.provenance, conditions.agent_file) = (None, None);
        let count = conditions.shard.take().map(|shard| shard.count);
        (conditions, count)
    };
    let (first, first_path) = parts.first().context("there is no report to merge")?;
    for (part, path) in parts {
        ensure!(
            shared(part) == shared(first),
            "{} and {} are not of one run: they differ in the agent, the model, the mode, the epochs, the selection or the number of shards",
            first_path.display(),
            path.display()
        );
        let both = first
            .conditions
            .provenance
            .iter()
            .zip(&part.conditions.provenance);
        let differences: Vec<_> = both
            .flat_map(|(first, other)| first.differences(other))
            .collect();
        ensure!(
            differences.is_empty(),
            "{} and {} are not of one run: from the first to the second, {}; run them again alike",
            first_path.display(),
            path.display(),
            provenance::listed(&differences)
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
        agent_file: first.conditions.agent_file.clone(),
        provenance: first.conditions.provenance.clone(),
        ..conditions
    })
}
