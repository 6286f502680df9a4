//! Loads a stored journal, ours or Go Nexus's.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Folder, LARGE_FILE, text};
use serde::Deserialize;

use super::blobs::{self, Restorer};
use super::header::{EVENTS_FILE, FORMAT, HEADER_FILE, Header};
use super::line::{Line, SESSION_END};
use super::storage::Storage;
use super::{format_1, format_2, go_nexus};

/// A run stops at 1 GiB, and then writes its last line.
const MAX_JOURNAL_BYTES: usize = (1 << 30) + MAX_LINE_BYTES;
const MAX_LINE_BYTES: usize = 256 << 20;
const MAX_LINES: u64 = 10_000_000;

/// Whatever wrote it, our own lines are in the current format.
pub struct Journal {
    pub header: Header,
    pub lines: Vec<Line>,
}

impl Header {
    pub fn load(folder: &Folder) -> Result<Self> {
        let header = Self::parse(&folder.text(HEADER_FILE, LARGE_FILE)?);
        header.with_context(|| folder.path().join(HEADER_FILE).display().to_string())
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versions {
            schema_version: String,
            nexus: Option<Format>,
        }
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }

        // The versions come first, since the rest of a newer header may not parse.
        let Versions {
            schema_version,
            nexus,
        } = serde_json::from_str(text)?;
        ensure!(
            schema_version == "1",
            "schema_version {schema_version:?} is not supported"
        );
        if let Some(Format { format }) = nexus.filter(|nexus| nexus.format > FORMAT) {
            bail!(
                "recording format {format} is newer than this nexus reads ({FORMAT}); upgrade nexus"
            );
        }
        Ok(serde_json::from_str(text)?)
    }
}

impl Journal {
    pub fn load(folder: &Folder) -> Result<Self> {
        let header = Header::load(folder)?;
        if header.nexus.is_none() {
            let lines = go_nexus::read(folder)?;
            return Ok(Self { header, lines });
        }
        let mut file = folder.file(EVENTS_FILE, MAX_JOURNAL_BYTES)?;
        Self::read(header, &mut file, &folder.path().join(EVENTS_FILE), 1)
    }

    /// Reads the events of one of ours, which start at this line of the file.
    pub fn read(
        header: Header,
        events: &mut dyn Read,
        path: &Path,
        first_line: u64,
    ) -> Result<Self> {
        let format = header.nexus.as_ref().map_or(FORMAT, |it| it.format);
        let mut lines = whole_lines(&mut events.take(MAX_JOURNAL_BYTES as u64), path, first_line)?;
        if format == format_1::FORMAT {
            lines = format_1::upgrade(lines).with_context(|| path.display().to_string())?;
        }
        if format <= format_2::FORMAT {
            format_2::upgrade(&mut lines);
        }
        Ok(Self { header, lines })
    }

    /// Copies the files of a journal that has been loaded.
    pub fn copy(source: &Folder, target: &Path) -> Result<()> {
        let own = [HEADER_FILE, EVENTS_FILE].map(String::from);
        for name in own
            .into_iter()
            .chain(go_nexus::segments(source))
            .filter(|name| source.has(name))
        {
            std::io::copy(
                &mut source.file(&name, MAX_JOURNAL_BYTES)?,
                &mut File::create(target.join(name))?,
            )?;
        }
        Ok(())
    }

    /// Every line of a journal that this process wrote.
    pub fn read_lines(storage: &Storage) -> Result<Vec<Line>> {
        storage.read(|text| Self::read_events(text, EVENTS_FILE.as_ref()))
    }

    /// The lines of an events file that has no header beside it, in the format that they have.
    pub fn read_events(events: &mut dyn Read, path: &Path) -> Result<Vec<Line>> {
        whole_lines(events, path, 1)
    }
}

/// Reads as [`Journal::read_lines`] does, holding one line at a time. Blobs stay as references.
pub fn stream_lines(storage: &Storage, mut each: impl FnMut(Line)) -> Result<()> {
    storage.read(|text| {
        parse_lines(text, EVENTS_FILE.as_ref(), 1, |line| {
            if line.kind != blobs::KIND {
                each(line);
            }
            Ok(())
        })
    })
}

fn whole_lines(file: &mut dyn Read, path: &Path, first_line: u64) -> Result<Vec<Line>> {
    let (mut lines, mut restorer) = (Vec::new(), Restorer::within(MAX_JOURNAL_BYTES));
    parse_lines(file, path, first_line, |line| {
        restorer.restore(line).map(|line| lines.extend(line))
    })?;
    Ok(lines)
}

fn parse_lines(
    file: &mut dyn Read,
    path: &Path,
    first_line: u64,
    mut each: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let mut file = BufReader::new(text::decoded(file));
    let (path, mut count, mut last) = (path.display(), 0, "nothing".to_owned());
    for number in first_line.. {
        let mut bytes = Vec::new();
        let read = (&mut file)
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut bytes);
        if read.with_context(|| format!("cannot read {path}"))? == 0 {
            break;
        }
        ensure!(
            bytes.len() < MAX_LINE_BYTES && number <= MAX_LINES,
            "{path} is over the limit of {MAX_LINES} lines, of {} MiB each",
            MAX_LINE_BYTES >> 20
        );
        // Lossy, so that a cut inside a character is reported as the truncation that it is.
        let text = String::from_utf8_lossy(&bytes);
        if text.trim().is_empty() {
            continue;
        }
        let line: Line = serde_json::from_str(text.trim_end()).map_err(|error| {
            let fault = match (error.is_eof(), error.column()) {
                (true, _) => format!("{path} is truncated in the middle of line {number}"),
                (false, at) => format!("{path}, line {number}, is malformed at column {at}"),
            };
            anyhow!("{fault}; record it again")
        })?;
        count += 1;
        ensure!(
            line.seq == count,
            "{path}, line {number}, holds event {} where {count} belongs; record it again",
            line.seq
        );
        last.clone_from(&line.kind);
        each(line).map_err(|error| {
            anyhow!("{path}, line {number}, is malformed: {error}; record it again")
        })?;
    }
    ensure!(
        last == SESSION_END,
        "{path} is truncated after line {count} ({last}): {SESSION_END} is missing; record it again"
    );
    Ok(())
}
