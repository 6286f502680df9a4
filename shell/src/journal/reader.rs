//! Loads a stored journal, ours or Go Nexus's.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{EVENTS_FILE, FORMAT, HEADER_FILE, Header, Line, SESSION_END, format_1, go_nexus};
use crate::text;

/// Whatever wrote it, our own lines are in the current format.
pub struct Journal {
    pub header: Header,
    pub lines: Vec<Line>,
}

impl Header {
    pub fn load(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versions {
            schema_version: String,
            nexus: Option<Format>,
        }
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }

        let path = folder.join(HEADER_FILE);
        let text = text::read_file(&path)?;
        // The versions come first, since the rest of a newer header may not parse.
        let parse = || {
            let Versions {
                schema_version,
                nexus,
            } = serde_json::from_str(&text)?;
            ensure!(
                schema_version == "1",
                "schema_version {schema_version:?} is not supported"
            );
            if let Some(Format { format }) = nexus.filter(|nexus| nexus.format > FORMAT) {
                bail!(
                    "recording format {format} is newer than this nexus reads ({FORMAT}); upgrade nexus"
                );
            }
            Ok(serde_json::from_str(&text)?)
        };
        parse().with_context(|| path.display().to_string())
    }
}

impl Journal {
    pub fn load(folder: &Path) -> Result<Self> {
        let header = Header::load(folder)?;
        let events = folder.join(EVENTS_FILE);
        let lines = match header.nexus.as_ref().map(|provenance| provenance.format) {
            None => go_nexus::read(folder)?,
            Some(format_1::FORMAT) => format_1::upgrade(Self::read_lines(&events)?)
                .with_context(|| events.display().to_string())?,
            Some(_) => Self::read_lines(&events)?,
        };
        Ok(Self { header, lines })
    }

    /// Every line of a journal that this program wrote, as it stands.
    pub fn read_lines(path: &Path) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        stream_lines(path, |line| lines.push(line))?;
        Ok(lines)
    }
}

/// As [`Journal::read_lines`], holding one line at a time.
pub fn stream_lines(path: &Path, mut each: impl FnMut(Line)) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    let file = BufReader::new(text::decoded(File::open(path).with_context(unreadable)?));
    let (path, mut count, mut last) = (path.display(), 0, "nothing".to_owned());
    for (number, bytes) in (1_u64..).zip(file.split(b'\n')) {
        let bytes = bytes.with_context(unreadable)?;
        // Lossy, so that a cut inside a character is reported as the truncation that it is.
        let text = String::from_utf8_lossy(&bytes);
        if text.trim().is_empty() {
            continue;
        }
        let line: Line = serde_json::from_str(&text).map_err(|error| {
            if error.is_eof() {
                anyhow!("{path} is truncated in the middle of line {number}; record it again")
            } else {
                anyhow!(
                    "{path}, line {number}, is malformed at column {}; record it again",
                    error.column()
                )
            }
        })?;
        count += 1;
        ensure!(
            line.seq == count,
            "{path}, line {number}, holds event {} where {count} belongs; record it again",
            line.seq
        );
        last.clone_from(&line.kind);
        each(line);
    }
    ensure!(
        last == SESSION_END,
        "{path} is truncated after line {count} ({last}): {SESSION_END} is missing; record it again"
    );
    Ok(())
}
