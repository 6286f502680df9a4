//! `trials.jsonl` in a run's folder: what the run is, and then each trial as it finishes. A kill
//! loses none of them, and the page can be made again from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nexus_base::{Folder, Shard, stderr};
use nexus_trial::{Contents, Provenance, Scope, Source, provenance};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{self, Checkpoint};
use crate::report::{self, TRIALS_FILE, TrialReport};

/// Reading stops at a longer one.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// Trials by case and epoch.
pub type TrialReports = BTreeMap<(String, u32), TrialReport>;

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(flatten)]
    pub run: RunKey,
    /// The command line's provenance. Format 2 has none.
    pub provenance: Option<Provenance>,
}

/// What tells a run from the others in its folder.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct RunKey {
    pub cases_dir: String,
    pub selection: SelectionKey,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub mode: String,
    pub live: bool,
    pub update: bool,
    /// The folder of `--record` or of `--replay`.
    #[serde(rename = "tapes")]
    pub store: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct SelectionKey {
    pub case: BTreeSet<String>,
    #[serde(default)]
    pub exclude: BTreeSet<String>,
    #[serde(default)]
    pub limit: Option<u64>,
    pub tags: Vec<String>,
    pub shard: Shard,
}

/// What a trial has in format 2, in place of a provenance.
#[derive(Deserialize)]
struct Format2Trial {
    digest: String,
    files_read: BTreeMap<String, String>,
}

impl Plan {
    pub fn load(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&lines(folder).ok()?.next()?).ok()
    }
}

pub struct RunLog {
    pub folder: PathBuf,
    checkpoint: Checkpoint,
}

impl RunLog {
    pub fn begin(reports: &Path, plan: &Plan, syncs: bool) -> Result<Self> {
        let log = Self::open(report::new_folder(reports)?, syncs)?;
        log.checkpoint.append_json(plan)?;
        Ok(log)
    }

    /// The last run with this plan. If there is none, it says why.
    pub fn resume(reports: &Path, plan: &Plan, syncs: bool) -> Result<Option<Self>> {
        let runs = report::folders_with(reports, &[TRIALS_FILE])
            .into_iter()
            .rev();
        let alike = runs.filter_map(|folder| {
            let stored = Plan::load(&folder).filter(|stored| stored.run == plan.run)?;
            let both = stored.provenance.iter().zip(&plan.provenance);
            let differences = both.flat_map(|(then, now)| then.differences_on_resuming(now));
            Some((folder, Vec::from_iter(differences)))
        });
        let folder = match alike.min_by_key(|(_, differences)| !differences.is_empty()) {
            Some((folder, differences)) if differences.is_empty() => folder,
            nearest => {
                let why = match nearest {
                    Some((folder, differences)) => format!(
                        "since the run in {}, {}",
                        folder.display(),
                        provenance::listed(&differences)
                    ),
                    None => format!(
                        "{} has no run of these cases with this agent and these flags",
                        reports.display()
                    ),
                };
                stderr::say(stderr::one_line(&format!(
                    "{why}, so this one starts afresh"
                )));
                return Ok(None);
            }
        };
        let log = Self::open(folder, syncs)?;
        // A kill may have cut the last line short.
        log.checkpoint.append("\n")?;
        Ok(Some(log))
    }

    /// Of a trial's entries, the last counts.
    pub fn note(&self, trial: &TrialReport) {
        if let Err(error) = self.checkpoint.append_json(trial) {
            let id = &trial.result.case_id;
            stderr::warn(format_args!("{error:#}; --resume would run {id} again"));
        }
    }

    /// Removes the run's earlier report, which nothing may take for its result until it has ended again.
    pub fn reopen(&self) {
        drop(std::fs::remove_file(self.folder.join(report::JSON_FILE)));
    }

    fn open(folder: PathBuf, syncs: bool) -> Result<Self> {
        let shown = folder.display();
        let taken = || format!("the run in {shown} is still going; wait for it, or end it");
        let checkpoint = Checkpoint::open(&folder.join(TRIALS_FILE), syncs)?.with_context(taken)?;
        Ok(Self { folder, checkpoint })
    }
}

/// The last entry of each trial that is `wanted`, cut to so many bytes.
pub fn read(
    folder: &Path,
    bytes: usize,
    wanted: impl Fn(&TrialReport) -> bool,
) -> Result<TrialReports> {
    let whole = lines(folder)?.skip(1).filter_map(|line| parse_trial(&line));
    let mut trials = TrialReports::new();
    for mut trial in whole.filter(wanted) {
        trial.trim(bytes);
        trials.insert(trial.result.key(), trial);
    }
    Ok(trials)
}

fn parse_trial(line: &[u8]) -> Option<TrialReport> {
    let mut trial: TrialReport = serde_json::from_slice(line).ok()?;
    trial.result.upgrade();
    if trial.result.provenance.is_none()
        && let Ok(Format2Trial { digest, files_read }) = serde_json::from_slice(line)
    {
        let source = |(path, digest): (String, String)| {
            let source = Source::new(path.clone(), Scope::Text, Contents::of_digest(digest));
            (path, source)
        };
        trial.result.provenance = Some(Provenance {
            files: Some(Contents::of_digest(digest)),
            named: files_read.into_iter().map(source).collect(),
            ..Provenance::default()
        });
    }
    Some(trial)
}

fn lines(folder: &Path) -> Result<impl Iterator<Item = Vec<u8>> + use<>> {
    let file = Folder::open(folder)?.file(TRIALS_FILE, usize::MAX)?;
    Ok(checkpoint::lines(file, MAX_LINE_BYTES).map_while(Result::ok))
}
