//! A run's private folder, which is removed when the run is over unless the operator keeps it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use jiff::Timestamp;
use nexus_base::{Failure, Scratch, Warnings, scratch, stderr};

use crate::bundle::JOURNAL_FOLDER;
use crate::journal::{EVENTS_FILE, Storage};

/// What becomes of a run's folder, which users know as its session.
#[derive(Clone)]
pub enum Keep {
    No,
    /// Not kept either. The session lies in this shared private folder, and so needs no folder of
    /// its own until a tool uses one.
    Pooled(Arc<Scratch>),
    /// Kept in the temp folder, as Go Nexus does.
    InPlace,
    Under(PathBuf),
}

impl Keep {
    /// The folder that holds many sessions, which no agent may see.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Pooled(pool) => Some(pool.path()),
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
            Self::Pooled(Arc::new(Scratch::create()?))
        } else {
            self
        })
    }
}

pub struct RunFolder {
    pub id: String,
    pub created_at: Timestamp,
    /// Its path: absolute, and free of links.
    pub path: PathBuf,
    pub events: Storage,
    keep: Keep,
}

impl RunFolder {
    /// Holds the workspace, unless namespaces do.
    pub const WORKSPACE_FOLDER: &str = "files";
    pub const CONFIG_FILE: &str = "metadata/config-snapshot.yaml";
    pub const INPUTS_FILE: &str = "metadata/inputs.yaml";

    pub fn create(keep: &Keep) -> Result<Self, Failure> {
        let id = scratch::random_id()?;
        let path = match keep {
            Keep::No => scratch::create_temporary(&id)?,
            Keep::Pooled(pool) => pool.path().join(&id),
            Keep::InPlace => scratch::create_temporary(&id)?.join(&id),
            Keep::Under(folder) => scratch::create_private(folder.join(&id))?,
        };
        // Folders cost time, so a session that nobody will see has only those that it uses.
        let events = match keep {
            Keep::No => Storage::temporary(&path),
            Keep::Pooled(pool) => Storage::temporary(pool.path()),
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
        })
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
        match self.keep {
            Keep::No | Keep::Pooled(_) => scratch::remove(&self.path),
            Keep::InPlace => stderr::say(format_args!("session kept at {}", self.path.display())),
            Keep::Under(_) => {}
        }
    }
}
