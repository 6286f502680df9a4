//! Private folders in the temp folder, and the removal of whatever a run leaves in one.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sandbox::Policy;
use crate::stderr;
use crate::wire::{ErrorCode, Failure};

/// A private folder that is removed when dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create() -> Result<Self, Failure> {
        create_temporary(&random_id()?).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub fn random_id() -> Result<String, Failure> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|error| Failure::new(ErrorCode::Internal, format!("no randomness: {error}")))?;
    Ok(hex::encode(random))
}

pub fn create_temporary(id: &str) -> Result<PathBuf, Failure> {
    let path = Policy::resolve(std::env::temp_dir()).join(format!("nexus-inspect-{id:.16}"));
    create_private(path).map_err(|Failure { code, message }| {
        Failure::new(
            code,
            format!("{message}; set TMPDIR to a folder that you can write"),
        )
    })
}

pub fn create_private(path: PathBuf) -> Result<PathBuf, Failure> {
    DirBuilder::new()
        .mode(0o700)
        .create(&path)
        .map_err(|error| uncreatable(&path, &error))?;
    Ok(path)
}

pub fn uncreatable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(
        ErrorCode::Internal,
        format!("cannot create the session at {}: {error}", path.display()),
    )
}

/// Removes a folder, if there is one.
pub fn remove(root: &Path) {
    // The disk then frees the folder when this closes, and not while `rmdir` holds the parent's
    // lock, which every other job needs.
    let held = File::open(root);
    if held
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    {
        return;
    }
    let removed =
        fs::remove_dir_all(root).or_else(|_| flatten(root).and_then(|()| fs::remove_dir_all(root)));
    if let Err(error) = removed {
        stderr::warn(format_args!("cannot remove {}: {error}", root.display()));
    }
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
