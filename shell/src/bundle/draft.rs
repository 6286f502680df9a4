//! Writes a bundle so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, RenameFlags};
use serde::Serialize;

use super::{
    ASSERTIONS_FILE, About, CASE_FILE, CONFIG_FILE, INPUTS_FILE, JOURNAL_FOLDER,
    baseline_assertions, inputs_yaml,
};
use crate::journal::{EVENTS_FILE, Figures, Header, Storage};

const NO_CONFIG: &str =
    "# No config was stored: it never parsed, so it could not be cleared of keys.\n";

pub struct Draft<'a> {
    pub about: About,
    /// Without keys.
    pub config: Option<&'a str>,
    pub inputs: &'a [String],
    pub figures: &'a Figures,
}

impl Draft<'_> {
    /// Writes all of a bundle but what its journal's folder holds.
    pub fn write(mut self, folder: &Path) -> Result<()> {
        self.about.expect_error = self.figures.error.map(super::ExpectedError::Code);
        self.about.freshness_days = 30;
        self.about.recorded_at = format!("{:.0}", jiff::Timestamp::now());
        self.about.description.get_or_insert_default();
        self.about.tags.get_or_insert_default();
        for inner in ["input", JOURNAL_FOLDER] {
            fs::create_dir_all(folder.join(inner))?;
        }
        fs::write(folder.join(CASE_FILE), serde_yaml::to_string(&self.about)?)?;
        fs::write(folder.join(CONFIG_FILE), self.config.unwrap_or(NO_CONFIG))?;
        fs::write(folder.join(INPUTS_FILE), inputs_yaml(self.inputs)?)?;
        Ok(fs::write(
            folder.join(ASSERTIONS_FILE),
            baseline_assertions::yaml(self.figures),
        )?)
    }
}

pub fn write_journal(folder: &Path, header: &Header, events: &Storage) -> Result<()> {
    header.store(folder)?;
    let copy = File::create(folder.join(EVENTS_FILE))?;
    let mut copy = BufWriter::with_capacity(64 << 10, copy);
    events.read(|text| Ok(io::copy(text, &mut copy)?))?;
    Ok(copy.flush()?)
}

/// Fills a hidden folder beside `destination`, and then renames it into place.
pub fn replace_folder(destination: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    replace_folder_with(destination, fill, |_| Ok(true))
}

/// `make_way` sees what is there once the new folder is full. It may move that, and says whether to
/// go on. No other process changes the place meanwhile.
pub fn replace_folder_with(
    destination: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
    make_way: impl FnOnce(&Path) -> Result<bool>,
) -> Result<()> {
    let replace = || {
        let parent = destination.parent().context("it has no parent folder")?;
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new()
            .prefix(".nexus-")
            .tempdir_in(parent)?;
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

/// Held until it is dropped. Some network file systems have no locks.
pub fn lock_folder(folder: &Path) -> Option<File> {
    File::open(folder)
        .ok()
        .filter(|folder| folder.lock().is_ok())
}

/// Creates the folder, and fails unless a file with something in it can be made there.
pub fn require_writable(folder: &Path) -> Result<()> {
    let probe = || {
        fs::create_dir_all(folder)?;
        tempfile::Builder::new()
            .prefix(".nexus-")
            .tempfile_in(folder)?
            .write_all(b"\n")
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
    let replace = || {
        let mut staged = tempfile::Builder::new()
            .prefix(".nexus-")
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(destination.parent().context("it has no parent folder")?)?;
        staged.write_all(text.as_bytes())?;
        staged.persist(destination)?;
        anyhow::Ok(())
    };
    replace().with_context(|| format!("cannot write {}", destination.display()))
}
