//! A run's private folder, which is removed when the run is over unless the operator keeps it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Task, Trace};
use crate::journal::{EVENTS_FILE, HEADER_FILE};
use crate::sandbox::{Policy, WORKSPACE_FOLDER};
use crate::stderr;
use crate::wire::{ErrorCode, Failure, Response};

#[derive(Clone, PartialEq)]
pub enum Keep {
    No,
    /// In the temp folder, as Go Nexus does.
    InPlace,
    Under(PathBuf),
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
        let mut random = [0; 16];
        getrandom::fill(&mut random)
            .map_err(|error| Failure::new(ErrorCode::Internal, format!("no randomness: {error}")))?;
        let id = hex::encode(random);
        let temporary = || Policy::resolve(std::env::temp_dir()).join(format!("nexus-inspect-{}", &id[..16]));
        let (private, path) = match keep {
            Keep::No => (temporary(), temporary()),
            Keep::InPlace => (temporary(), temporary().join(&id)),
            Keep::Under(folder) => (folder.join(&id), folder.join(&id)),
        };
        let failed = |error| {
            Failure::new(
                ErrorCode::Internal,
                format!("cannot create the session at {}: {error}", private.display()),
            )
        };
        DirBuilder::new().mode(0o700).create(&private).map_err(failed)?;

        // Folders cost time, so a session that nobody will see has only those that it uses.
        let events =
            if *keep == Keep::No { path.join(EVENTS_FILE) } else { path.join("journal").join(EVENTS_FILE) };
        let session = Self { id, created_at: Timestamp::now(), path, events, keep: keep.clone() };
        for folder in ["journal", "metadata", WORKSPACE_FOLDER].into_iter().filter(|_| *keep != Keep::No) {
            fs::create_dir_all(session.path.join(folder)).map_err(failed)?;
        }
        let file = File::create(&session.events).map_err(failed)?;
        Ok((session, file))
    }

    /// The folder that holds kept sessions, which a workspace copy must skip.
    pub(super) fn shelf(&self) -> &Path {
        if let Keep::Under(folder) = &self.keep { folder } else { &self.path }
    }

    /// Adds what `promote` needs to make a case of the session.
    pub(super) fn describe_if_kept(&self, trace: &Trace, task: &Task, response: &Response) {
        if self.keep == Keep::No {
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
            fs::write(self.path.join("metadata/session.json"), format!("{summary:#}\n"))?;
            fs::write(
                self.events.with_file_name(HEADER_FILE),
                serde_json::to_string_pretty(&trace.header(task))? + "\n",
            )?;
            fs::write(self.path.join(Self::INPUTS_FILE), crate::bundle::inputs_yaml(&task.inputs)?)?;
            anyhow::Ok(
                trace
                    .config
                    .iter()
                    .try_for_each(|config| fs::write(self.path.join(Self::CONFIG_FILE), config))?,
            )
        };
        if let Err(error) = describe() {
            stderr::warn(format_args!("the session at {} is incomplete: {error}", self.path.display()));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.keep {
            Keep::No => {
                if let Err(error) = remove(&self.path) {
                    stderr::warn(format_args!("cannot remove {}: {error}", self.path.display()));
                }
            }
            Keep::InPlace => stderr::say(format_args!("session kept at {}", self.path.display())),
            Keep::Under(_) => {}
        }
    }
}

fn remove(root: &Path) -> io::Result<()> {
    // The disk then frees the folder when this closes, and not while `rmdir` holds the temp
    // folder's lock, which every other job needs.
    let _held = File::open(root);
    fs::remove_dir_all(root).or_else(|_| flatten(root).and_then(|()| fs::remove_dir_all(root)))
}

/// Commands leave folders that are read-only, or nested too deep to open. This unlocks each and
/// moves it up to the root. No command is alive to swap one for a link.
fn flatten(root: &Path) -> io::Result<()> {
    let unlock = |folder: &Path| fs::set_permissions(folder, Permissions::from_mode(0o700));
    unlock(root)?;
    let (mut pending, mut moved) = (vec![root.to_owned()], 0_u64);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                moved += 1;
                let shallow = root.join(moved.to_string());
                unlock(&entry.path()).and_then(|()| fs::rename(entry.path(), &shallow))?;
                pending.push(shallow);
            }
        }
    }
    Ok(())
}
