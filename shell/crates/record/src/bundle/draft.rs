//! Writes a new bundle.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use super::baseline_assertions;
use super::layout::{
    ASSERTIONS_FILE, About, CASE_FILE, CONFIG_FILE, ExpectedError, INPUTS_FILE, JOURNAL_FOLDER,
    inputs_yaml,
};
use crate::journal::{EVENTS_FILE, Figures, Header, Storage};

const NO_CONFIG: &str =
    "# No config was stored: it never parsed, so it could not be cleared of keys.\n";

pub struct Draft<'a> {
    pub about: About,
    /// The config, without keys.
    pub config: Option<&'a str>,
    pub inputs: &'a [String],
    pub figures: &'a Figures,
}

impl Draft<'_> {
    /// Writes all of a bundle but what its journal's folder holds.
    pub fn write(mut self, folder: &Path) -> Result<()> {
        self.about.expect_error = self.figures.error.map(ExpectedError::Code);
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
