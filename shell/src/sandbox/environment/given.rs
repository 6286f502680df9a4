//! A request's `files`, which are laid over the workspace when that is first needed.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::fchown;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::{Dir, Metadata, OpenOptions, Permissions, PermissionsExt};

use super::{Environment, workspace};
use crate::failure::{Cause, Failure};

/// The mode of a given file: that of the one that it replaces, so that a script still runs.
pub fn mode_over(replaced: Option<&Metadata>) -> u32 {
    let file = replaced.filter(|file| file.is_file());
    file.map_or(0o644, |file| file.permissions().mode() & 0o777)
}

impl Environment {
    /// It must not have started.
    pub fn lay_over_workspace(&mut self, files: BTreeMap<PathBuf, String>) {
        self.given = files;
    }

    pub(super) fn lay_given_in_namespaces(&mut self) -> io::Result<()> {
        if self.given.is_empty() || self.has_host_workspace {
            self.filled_at.get_or_insert_with(SystemTime::now);
            return Ok(());
        }
        let folder = self.folder_to_fill(&self.workdir())?;
        Ok(self.lay_given(&folder, workspace::owner_on_host(&self.user()))?)
    }

    pub(super) fn lay_given(
        &mut self,
        top: &Dir,
        owner: Option<(u32, u32)>,
    ) -> Result<(), Failure> {
        for (path, text) in &self.given {
            if let Err(error) = lay(top, path, text, owner) {
                let (what, error) = (
                    format!("files: cannot write {path:?}"),
                    self.blame_disk_quota(error),
                );
                Failure::check_host(&what, &error)?;
                return Err(Failure::new(Cause::Request, format!("{what}: {error}")));
            }
        }
        self.filled_at.get_or_insert_with(SystemTime::now);
        Ok(())
    }
}

/// Writes through no link, so the file is where its path says.
fn lay(top: &Dir, path: &Path, text: &str, owner: Option<(u32, u32)>) -> io::Result<()> {
    let (uid, gid) = owner.unzip();
    let (mut parts, mut folder) = (path.components(), top.try_clone()?);
    let Some(Component::Normal(name)) = parts.next_back() else {
        return Err(io::ErrorKind::InvalidFilename.into());
    };
    for part in parts {
        match folder.symlink_metadata(part) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                return Err(io::Error::other(format!(
                    "the workspace's {:?} is a file or a link, and no folder",
                    part.as_os_str()
                )));
            }
            Err(_) => {
                folder.create_dir(part)?;
                fchown(folder.open(part)?, uid, gid)?;
            }
        }
        folder = folder.open_dir(part)?;
    }
    let replaced = folder.symlink_metadata(name).ok();
    if replaced.is_some() {
        folder.remove_file(name)?;
    }
    let mut file = folder.open_with(name, OpenOptions::new().write(true).create_new(true))?;
    fchown(&file, uid, gid)?;
    file.set_permissions(Permissions::from_mode(mode_over(replaced.as_ref())))?;
    file.write_all(text.as_bytes())
}
