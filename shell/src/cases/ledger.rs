//! `trials.jsonl` in a run's folder: what the run is, and then each trial as it finishes. A kill
//! loses none of them, and the page can be made again from it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::report::{self, Trial};
use crate::folder::Folder;

pub const FILE: &str = "trials.jsonl";
/// Reading stops at a longer one.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// By case and epoch.
pub type Trials = BTreeMap<(String, u32), Trial>;

pub struct Ledger {
    pub folder: PathBuf,
    /// Locked, so that two processes never go on with one run.
    file: Mutex<File>,
    /// Whether a trial is dear enough to be worth a wait for the disk.
    syncs: bool,
}

impl Ledger {
    /// `plan` is whatever must be the same for a run to be resumed.
    pub fn begin(reports: &Path, plan: &Value, syncs: bool) -> Result<Self> {
        let ledger = Self::open(report::new_folder(reports)?, syncs)?;
        ledger.write(plan)?;
        Ok(ledger)
    }

    /// The last run with this plan, if there is one.
    pub fn resume(reports: &Path, plan: &Value, syncs: bool) -> Result<Option<Self>> {
        let has_plan = |folder: &PathBuf| {
            let first = lines(folder).ok().and_then(|mut lines| lines.next());
            first.is_some_and(|line| {
                serde_json::from_slice(&line).is_ok_and(|stored: Value| stored == *plan)
            })
        };
        let Some(folder) = report::folders_with(reports, FILE)
            .into_iter()
            .rfind(has_plan)
        else {
            return Ok(None);
        };
        let ledger = Self::open(folder, syncs)?;
        // A kill may have cut the last line short.
        ledger.write_bytes(b"\n")?;
        Ok(Some(ledger))
    }

    fn open(folder: PathBuf, syncs: bool) -> Result<Self> {
        let path = folder.join(FILE);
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

    pub fn write(&self, line: &impl serde::Serialize) -> Result<()> {
        self.write_bytes((serde_json::to_string(line)? + "\n").as_bytes())
    }

    fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let written = file
            .write_all(bytes)
            .and_then(|()| if self.syncs { file.sync_data() } else { Ok(()) });
        written.with_context(|| format!("cannot write {}", self.folder.join(FILE).display()))
    }
}

/// The last entry of each trial that is `wanted`, cut to so many bytes.
pub fn read(folder: &Path, bytes: usize, wanted: impl Fn(&Trial) -> bool) -> Result<Trials> {
    let whole = lines(folder)?
        .skip(1)
        .filter_map(|line| serde_json::from_slice::<Trial>(&line).ok());
    let mut trials = Trials::new();
    for mut trial in whole.filter(wanted) {
        trial.trim(bytes);
        trials.insert(trial.result.key(), trial);
    }
    Ok(trials)
}

fn lines(folder: &Path) -> Result<impl Iterator<Item = Vec<u8>> + use<>> {
    let file = Folder::open(folder)?.file(FILE, usize::MAX)?;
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
