//! `trials.jsonl` in a run's folder: what the run is, and then each trial as it finishes. A kill
//! loses none of them, and the page can be made again from it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::report::{self, TRIALS_FILE, Trial};
use crate::folder::Folder;
use crate::provenance::{self, Contents, Provenance, Scope, Source};
use crate::shard::Shard;
use crate::stderr;

/// Reading stops at a longer one.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// By case and epoch.
pub type Trials = BTreeMap<(String, u32), Trial>;

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(flatten)]
    pub run: RunKey,
    /// Of the command line. Format 2 has none.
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
    pub tapes: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct SelectionKey {
    pub case: Vec<String>,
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

pub struct Ledger {
    pub folder: PathBuf,
    /// Locked, so that two processes never go on with one run.
    file: Mutex<File>,
    /// Whether a trial is dear enough to be worth a wait for the disk.
    syncs: bool,
}

impl Ledger {
    pub fn begin(reports: &Path, plan: &Plan, syncs: bool) -> Result<Self> {
        let ledger = Self::open(report::new_folder(reports)?, syncs)?;
        ledger.write(plan)?;
        Ok(ledger)
    }

    /// The last run with this plan. If there is none, it says why.
    pub fn resume(reports: &Path, plan: &Plan, syncs: bool) -> Result<Option<Self>> {
        let runs = report::folders_with(reports, &[TRIALS_FILE])
            .into_iter()
            .rev();
        let alike = runs.filter_map(|folder| {
            let stored = Plan::load(&folder).filter(|stored| stored.run == plan.run)?;
            let both = stored.provenance.iter().zip(&plan.provenance);
            Some((
                folder,
                Vec::from_iter(both.flat_map(|(then, now)| then.differences_on_resuming(now))),
            ))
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
        let ledger = Self::open(folder, syncs)?;
        // A kill may have cut the last line short.
        ledger.write_bytes(b"\n")?;
        Ok(Some(ledger))
    }

    /// Until it has ended again, nothing may take the run's earlier report for its result.
    pub fn reopen(&self) {
        drop(std::fs::remove_file(self.folder.join(report::JSON_FILE)));
    }

    fn open(folder: PathBuf, syncs: bool) -> Result<Self> {
        let path = folder.join(TRIALS_FILE);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!(
                "the run in {} is still going; wait for it, or end it",
                folder.display()
            );
        }
        Ok(Self {
            folder,
            file: Mutex::new(file),
            syncs,
        })
    }

    pub fn write(&self, line: &impl Serialize) -> Result<()> {
        self.write_bytes((serde_json::to_string(line)? + "\n").as_bytes())
    }

    fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let written = file
            .write_all(bytes)
            .and_then(|()| if self.syncs { file.sync_data() } else { Ok(()) });
        written.with_context(|| format!("cannot write {}", self.folder.join(TRIALS_FILE).display()))
    }
}

/// The last entry of each trial that is `wanted`, cut to so many bytes.
pub fn read(folder: &Path, bytes: usize, wanted: impl Fn(&Trial) -> bool) -> Result<Trials> {
    let whole = lines(folder)?.skip(1).filter_map(|line| parse_trial(&line));
    let mut trials = Trials::new();
    for mut trial in whole.filter(wanted) {
        trial.trim(bytes);
        trials.insert(trial.result.key(), trial);
    }
    Ok(trials)
}

fn parse_trial(line: &[u8]) -> Option<Trial> {
    let mut trial: Trial = serde_json::from_slice(line).ok()?;
    trial.result.upgrade();
    if trial.result.provenance.is_none()
        && let Ok(Format2Trial { digest, files_read }) = serde_json::from_slice(line)
    {
        let source = |(path, digest): (String, String)| {
            (
                path.clone(),
                Source {
                    path,
                    scope: Scope::Text,
                    contents: Contents::of_digest(digest),
                },
            )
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
    let mut file = BufReader::new(file);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = (&mut file)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .ok()?;
        (1..MAX_LINE_BYTES)
            .contains(&(length as u64))
            .then_some(line)
    }))
}
