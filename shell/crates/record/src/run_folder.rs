//! A run's private folder, which is removed when the run is over unless the operator keeps it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use jiff::Timestamp;
use nexus_base::{Failure, Scratch, Warnings, lock, scratch, stderr};

use crate::bundle::JOURNAL_FOLDER;
use crate::journal::{EVENTS_FILE, Storage};

/// What becomes of a run's folder, which users know as its session.
#[derive(Clone)]
pub enum Keep {
    No,
    /// Not kept either. The session lies in a folder that many share.
    Pooled(Arc<Pool>),
    /// Kept in the temp folder, as Go Nexus does.
    InPlace,
    Under(PathBuf),
}

/// A private folder for many sessions. To make and remove a folder costs more than a short run, so
/// one that only file tools have worked in is emptied, and serves the next.
pub struct Pool {
    folder: Scratch,
    spares: Mutex<Vec<PathBuf>>,
}

/// Who has worked in a run's folder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupant {
    Nobody,
    FileTools,
    Commands,
}

impl Keep {
    /// The folder that holds many sessions, which no agent may see.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Pooled(pool) => Some(pool.folder.path()),
            Self::Under(folder) => Some(folder),
            Self::No | Self::InPlace => None,
        }
    }

    pub fn is_kept(&self) -> bool {
        matches!(self, Self::InPlace | Self::Under(_))
    }

    /// The same choice, for many sessions.
    pub fn pooled(self) -> Result<Self, Failure> {
        Ok(if let Self::No = self {
            Self::Pooled(Arc::new(Pool {
                folder: Scratch::create()?,
                spares: Mutex::default(),
            }))
        } else {
            self
        })
    }
}

pub struct RunFolder {
    pub id: String,
    pub created_at: Timestamp,
    /// Its path: absolute, and free of links. Unless it is kept, see [`Self::open_to`].
    pub path: PathBuf,
    pub events: Storage,
    keep: Keep,
    occupant: Mutex<Occupant>,
}

impl RunFolder {
    /// Holds the workspace, unless namespaces do.
    pub const WORKSPACE_FOLDER: &str = "files";
    pub const CONFIG_FILE: &str = "metadata/config-snapshot.yaml";
    pub const INPUTS_FILE: &str = "metadata/inputs.yaml";

    pub fn create(keep: &Keep) -> Result<Self, Failure> {
        let id = scratch::random_id()?;
        let path = match keep {
            Keep::No => scratch::temporary_path(&id)?,
            Keep::Pooled(pool) => {
                let spare = lock(&pool.spares).pop();
                spare.unwrap_or_else(|| pool.folder.path().join(&id))
            }
            Keep::InPlace => scratch::create_temporary(&id)?.join(&id),
            Keep::Under(folder) => scratch::create_private(folder.join(&id))?,
        };
        let events = match keep {
            Keep::No | Keep::Pooled(_) => Storage::temporary(path.parent().unwrap_or(&path)),
            Keep::InPlace | Keep::Under(_) => {
                lay_out(&path).map_err(|error| scratch::uncreatable(&path, &error))?
            }
        };
        Ok(Self {
            id,
            created_at: Timestamp::now(),
            path,
            events,
            keep: keep.clone(),
            occupant: Occupant::Nobody.into(),
        })
    }

    /// Makes the folder and its workspace, since one that nobody will see is not made until then.
    pub fn open_to(&self, newcomer: Occupant) -> io::Result<()> {
        let mut occupant = lock(&self.occupant);
        if *occupant == Occupant::Nobody && matches!(self.keep, Keep::No) {
            scratch::create_private(self.path.clone())?;
        }
        *occupant = newcomer.max(*occupant);
        fs::create_dir_all(self.path.join(Self::WORKSPACE_FOLDER))
    }

    /// Says whether nothing else is left, as it is if a tool wrote to the home or the temp folder.
    fn empty_workspace(&self) -> io::Result<bool> {
        scratch::empty(&scratch::open(&self.path.join(Self::WORKSPACE_FOLDER))?)?;
        Ok(self.path.read_dir()?.count() == 1)
    }

    /// Says what a kept folder lacks.
    pub fn warn_of_gaps(&self, gaps: impl IntoIterator<Item = impl Display>) {
        let (mut warnings, path) = (Warnings::new(None), self.path.display());
        for gap in gaps {
            warnings.write(&format!("the session at {path} is incomplete: {gap}"));
        }
    }

    /// The folder that holds this one and others like it, or else this one.
    pub fn shared_folder(&self) -> &Path {
        self.keep.folder().unwrap_or(&self.path)
    }

    pub fn is_kept(&self) -> bool {
        self.keep.is_kept()
    }
}

/// Makes the folders of a session that is kept, and its journal.
fn lay_out(session: &Path) -> io::Result<Storage> {
    for folder in [JOURNAL_FOLDER, "metadata", RunFolder::WORKSPACE_FOLDER] {
        fs::create_dir_all(session.join(folder))?;
    }
    Storage::at(&session.join(JOURNAL_FOLDER).join(EVENTS_FILE))
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let occupant = *lock(&self.occupant);
        let is_as_new = || match occupant {
            Occupant::Nobody => true,
            Occupant::FileTools => self.empty_workspace().unwrap_or(false),
            Occupant::Commands => false,
        };
        match &self.keep {
            Keep::Pooled(pool) if is_as_new() => lock(&pool.spares).push(self.path.clone()),
            Keep::No if occupant == Occupant::Nobody => {}
            Keep::No | Keep::Pooled(_) => scratch::remove(&self.path),
            Keep::InPlace => stderr::say(format_args!("session kept at {}", self.path.display())),
            Keep::Under(_) => {}
        }
    }
}
