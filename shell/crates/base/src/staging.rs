//! Replaces files and folders in one step, so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, RenameFlags};
use serde::Serialize;

/// Fills a hidden folder beside `destination`, and then renames it into place.
pub fn replace_folder(destination: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    replace_folder_with(destination, fill, |_| Ok(true))
}

/// Replaces a folder in one step. `make_way` sees what is there once the new folder is full. It may
/// move that, and says whether to go on. No other process changes the place meanwhile.
pub fn replace_folder_with(
    destination: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
    make_way: impl FnOnce(&Path) -> Result<bool>,
) -> Result<()> {
    let replace = || {
        let parent = destination.parent().context("it has no parent folder")?;
        fs::create_dir_all(parent)?;
        let staging = staged().tempdir_in(parent)?;
        let (new, old) = (staging.path().join("new"), staging.path().join("old"));
        fs::create_dir(&new)?;
        fill(&new)?;
        let _lock = lock_folder(parent);
        if !make_way(destination)? {
            return Ok(());
        }
        // In one step where the file system can, so that a kill leaves one of the two in place.
        if rustix::fs::renameat_with(CWD, &new, CWD, destination, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        if destination.symlink_metadata().is_ok() {
            fs::rename(destination, &old)?;
        }
        anyhow::Ok(
            fs::rename(&new, destination).inspect_err(|_| drop(fs::rename(&old, destination)))?,
        )
    };
    replace().with_context(|| format!("cannot write {}", destination.display()))
}

/// A lock that is held until it is dropped. Some network file systems have no locks.
pub fn lock_folder(folder: &Path) -> Option<File> {
    File::open(folder)
        .ok()
        .filter(|folder| folder.lock().is_ok())
}

/// Creates the folder, and fails unless a file with something in it can be made there.
pub fn require_writable(folder: &Path) -> Result<()> {
    let probe = || {
        fs::create_dir_all(folder)?;
        staged().tempfile_in(folder)?.write_all(b"\n")
    };
    probe().with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn refuse_link(destination: &Path) -> Result<()> {
    ensure!(
        !destination.is_symlink(),
        "{} is a link, which is not written through; remove it",
        destination.display()
    );
    Ok(())
}

/// Replaces whatever has the name, a link included, and never writes through it.
pub fn replace_json(destination: &Path, value: &impl Serialize) -> Result<()> {
    replace_file(destination, &(serde_json::to_string_pretty(value)? + "\n"))
}

pub fn replace_file(destination: &Path, text: &str) -> Result<()> {
    let mode = fs::Permissions::from_mode(0o666);
    replace_file_with(destination, mode, |mut file| {
        Ok(file.write_all(text.as_bytes())?)
    })
    .with_context(|| format!("cannot write {}", destination.display()))
}

/// Fills a hidden file beside `destination`, and then renames it into place.
pub fn replace_file_with(
    destination: &Path,
    mode: fs::Permissions,
    fill: impl FnOnce(&File) -> Result<()>,
) -> Result<()> {
    let staged = staged()
        .permissions(mode)
        .tempfile_in(destination.parent().context("it has no parent folder")?)?;
    fill(staged.as_file())?;
    staged.persist(destination)?;
    Ok(())
}

/// Makes files and folders whose names mark them as ours, and as unfinished.
pub fn staged() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".nexus-");
    builder
}
