//! `report.json`, with all that Go Nexus writes.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nexus_base::{Cause, Shard, text};
use nexus_trial::Provenance;
use serde::{Deserialize, Serialize};

use super::folders::{JSON_FILE, is_unfinished, runs_at};
use super::result::CaseResult;
use super::scores::{Scores, Summary};

pub const SCHEMA_VERSION: &str = "1";

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: String,
    #[serde(default)]
    pub(super) generated_at: Timestamp,
    #[serde(default)]
    pub run_id: String,
    #[serde(flatten)]
    pub conditions: Conditions,
    pub summary: Summary,
    #[serde(skip_deserializing)]
    pub(super) scores: Scores,
    /// The built-in tables that priced some of the calls.
    #[serde(skip_deserializing, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) price_tables: BTreeSet<String>,
    /// One for each trial.
    pub cases: Option<Vec<CaseResult>>,
}

/// What a run's trials have in common.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub mode: String,
    /// Who did the work, if there were tasks or `--agent` was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The file as `--agent` gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_file: Option<String>,
    /// The model as `--model` gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub epochs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// A digest of the ids that the shards share out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// What the command line said of every trial. Earlier releases wrote none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

impl Conditions {
    pub const AUDIT: &str = "audit";

    /// The agent and the model, for a reader.
    pub fn label(&self) -> Option<String> {
        let agent = self.agent_file.iter().chain(&self.agent).take(1);
        agent
            .chain(&self.model)
            .cloned()
            .reduce(|agent, model| format!("{agent} with {model}"))
    }

    pub fn is_audit(&self) -> bool {
        self.mode == Self::AUDIT
    }
}

impl Report {
    /// Loads a report from its own file, or from its folder.
    pub fn load(path: &Path) -> Result<Self> {
        ensure!(
            !is_unfinished(path),
            "the run in {} is unfinished; finish it with --resume, or remove it",
            path.display()
        );
        let path = if path.is_dir() {
            path.join(JSON_FILE)
        } else {
            path.to_owned()
        };
        let mut report: Self = serde_json::from_str(&text::read_file(&path, usize::MAX)?)
            .with_context(|| format!("{} is not a report", path.display()))?;
        ensure!(
            report.schema_version == SCHEMA_VERSION,
            "{} has schema_version {:?}, not {SCHEMA_VERSION:?}",
            path.display(),
            report.schema_version
        );
        report.conditions.epochs = report.conditions.epochs.max(1);
        for result in report.cases.iter_mut().flatten() {
            result.upgrade();
        }
        Ok(report)
    }

    /// Loads a finished run's, or the last in a folder of runs.
    pub fn load_last(path: &Path) -> Result<Self> {
        let runs = runs_at(path)?;
        Self::load(runs.last().map_or(path, |last| last))?.into_finished()
    }

    /// Refuses the report of a run that a signal stopped.
    pub fn into_finished(self) -> Result<Self> {
        let is_whole = self
            .results()
            .iter()
            .all(|trial| trial.cause != Some(Cause::Signal));
        ensure!(
            is_whole,
            "a signal stopped the run {}; finish it with --resume, or remove it",
            self.run_id
        );
        Ok(self)
    }

    pub fn results(&self) -> &[CaseResult] {
        self.cases.as_deref().unwrap_or_default()
    }
}
