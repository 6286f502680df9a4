//! Finds the recordings at a path, in any of their forms.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nexus_base::Folder;
use nexus_grading::Checks;
use nexus_record::bundle::JOURNAL_FOLDER;
use nexus_record::journal::{HEADER_FILE, Journal};
use nexus_trial::{CaseRecording, TRIAL_FILE, stored};

const MAX_DEPTH: usize = 64;

pub enum Stored {
    /// A task's trial.
    Trial(Folder),
    /// A bundle, or a kept session.
    Journal(Folder),
    File(PathBuf),
}

/// One agent's run. A task has one for each step.
pub struct StoredRun {
    pub step: String,
    pub journal: Arc<Journal>,
    pub checks: Checks,
}

impl Stored {
    /// The path may be a recording's own file or folder, or a folder of such.
    pub fn all_at(path: &Path) -> Result<Vec<Self>> {
        if !path.is_file() {
            return Ok(Self::all_in(Folder::open(path)?));
        }
        Ok(vec![Self::File(path.to_owned())])
    }

    pub fn all_in(folder: Folder) -> Vec<Self> {
        Self::beneath(folder, MAX_DEPTH)
    }

    fn beneath(folder: Folder, depth: usize) -> Vec<Self> {
        if folder.has(TRIAL_FILE) {
            return vec![Self::Trial(folder)];
        }
        if folder.join(JOURNAL_FOLDER).has(HEADER_FILE) {
            return vec![Self::Journal(folder)];
        }
        let is_recording = |name: &PathBuf| {
            name.extension()
                .is_some_and(|it| it == CaseRecording::EXTENSION)
                && folder
                    .file(name, usize::MAX)
                    .is_ok_and(CaseRecording::is_file)
        };
        let files = folder
            .names()
            .into_iter()
            .map(PathBuf::from)
            .filter(is_recording);
        let inner = folder.subfolders().into_iter().filter(|_| depth > 0);
        let inner = inner.flat_map(|name| Self::beneath(folder.join(name), depth - 1));
        files
            .map(|name| Self::File(folder.path().join(name)))
            .chain(inner)
            .collect()
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Trial(folder) | Self::Journal(folder) => folder.path(),
            Self::File(path) => path.clone(),
        }
    }

    pub fn runs(&self) -> Result<Vec<StoredRun>> {
        let of_bundle = |(step, folder): (&str, Folder)| {
            Ok(StoredRun {
                step: step.to_owned(),
                journal: Arc::new(Journal::load(&folder.join(JOURNAL_FOLDER))?),
                checks: Checks::load(&folder)?,
            })
        };
        match self {
            Self::Trial(folder) => stored::runs(&stored::load(folder)?, folder)
                .map(of_bundle)
                .collect(),
            Self::Journal(folder) => Ok(vec![of_bundle(("", folder.clone()))?]),
            Self::File(path) => {
                let file =
                    File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                let recording = CaseRecording::of_file(file, path)?;
                Ok(vec![StoredRun {
                    step: String::new(),
                    checks: recording.checks()?,
                    journal: recording.journal,
                }])
            }
        }
    }
}
