//! A run's private folder, which is removed when the run is over unless the operator keeps it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::scratch::{self, Scratch};
use super::{Task, Trace};
use crate::bundle::{self, JOURNAL_FOLDER};
use crate::journal::EVENTS_FILE;
use crate::sandbox::WORKSPACE_FOLDER;
use crate::stderr;
use crate::wire::{Failure, Response};

#[derive(Clone)]
pub enum Keep {
    No,
    /// Not kept either. The folder above it is private already, so its own can wait until a tool needs it.
    Pooled(Arc<Scratch>),
    /// In the temp folder, as Go Nexus does.
    InPlace,
    Under(PathBuf),
}

impl Keep {
    /// The same choice, for many sessions.
    pub fn pooled(self) -> Result<Self, Failure> {
        Ok(if let Self::No = self {
            Self::Pooled(Arc::new(Scratch::create()?))
        } else {
            self
        })
    }

    fn is_kept(&self) -> bool {
        matches!(self, Self::InPlace | Self::Under(_))
    }
}

pub struct Session {
    pub id: String,
    pub created_at: Timestamp,
    /// Absolute, and free of links.
    pub path: PathBuf,
    pub events: PathBuf,
    keep: Keep,
}

impl Session {
    pub const CONFIG_FILE: &str = "metadata/config-snapshot.yaml";
    pub const INPUTS_FILE: &str = "metadata/inputs.yaml";

    /// Also opens the journal's file.
    pub fn create(keep: &Keep) -> Result<(Self, File), Failure> {
        let id = scratch::random_id()?;
        let path = match keep {
            Keep::No => scratch::create_temporary(&id)?,
            Keep::Pooled(pool) => pool.path().join(&id),
            Keep::InPlace => scratch::create_temporary(&id)?.join(&id),
            Keep::Under(folder) => scratch::create_private(folder.join(&id))?,
        };
        // Folders cost time, so a session that nobody will see has only those that it uses.
        let events = match keep {
            Keep::No => path.join(EVENTS_FILE),
            Keep::Pooled(_) => path.with_extension(EVENTS_FILE),
            Keep::InPlace | Keep::Under(_) => path.join(JOURNAL_FOLDER).join(EVENTS_FILE),
        };
        let session = Self {
            id,
            created_at: Timestamp::now(),
            path,
            events,
            keep: keep.clone(),
        };
        let failed = |error| scratch::uncreatable(&session.path, &error);
        for folder in [JOURNAL_FOLDER, "metadata", WORKSPACE_FOLDER]
            .into_iter()
            .filter(|_| keep.is_kept())
        {
            fs::create_dir_all(session.path.join(folder)).map_err(failed)?;
        }
        let file = File::create(&session.events).map_err(failed)?;
        Ok((session, file))
    }

    /// The folder that holds this session and others like it, which a workspace copy must skip.
    pub(super) fn shelf(&self) -> &Path {
        match &self.keep {
            Keep::Pooled(pool) => pool.path(),
            Keep::Under(folder) => folder,
            Keep::No | Keep::InPlace => &self.path,
        }
    }

    /// Adds what `promote` needs to make a case of the session.
    pub(super) fn describe_if_kept(&self, trace: &Trace, task: &Task, response: &Response) {
        if !self.keep.is_kept() {
            return;
        }
        let describe = || {
            let summary = serde_json::json!({
                "id": self.id,
                "started_at": self.created_at,
                "ended_at": Timestamp::now(),
                "prompt_tokens_used": response.tokens.input,
                "completion_tokens_used": response.tokens.output,
                "status": "completed",
            });
            fs::write(
                self.path.join("metadata/session.json"),
                format!("{summary:#}\n"),
            )?;
            trace.header(task).store(&self.path.join(JOURNAL_FOLDER))?;
            fs::write(
                self.path.join(Self::INPUTS_FILE),
                bundle::inputs_yaml(&task.inputs)?,
            )?;
            anyhow::Ok(
                trace
                    .config
                    .iter()
                    .try_for_each(|config| fs::write(self.path.join(Self::CONFIG_FILE), config))?,
            )
        };
        if let Err(error) = describe() {
            stderr::warn(format_args!(
                "the session at {} is incomplete: {error}",
                self.path.display()
            ));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.keep {
            Keep::No => scratch::remove(&self.path),
            Keep::Pooled(_) => {
                // If this fails, the shared folder's own removal tries again, and warns.
                let _ = fs::remove_file(&self.events);
                scratch::remove(&self.path);
            }
            Keep::InPlace => stderr::say(format_args!("session kept at {}", self.path.display())),
            Keep::Under(_) => {}
        }
    }
}
