//! Loads a stored journal, ours or Go Nexus's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{EVENTS_FILE, FORMAT, HEADER_FILE, Header, Line, SESSION_END, legacy};
use crate::{stderr, text};

const MAX_SEGMENT_BYTES: usize = 1 << 30;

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
        let lines = if header.nexus.is_some() {
            read_own(&folder.join(EVENTS_FILE))?
        } else {
            read_legacy(folder)?
        };
        Ok(Self { header, lines })
    }
}

fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
}

/// Every line of a journal that this program wrote.
pub fn read_own(path: &Path) -> Result<Vec<Line>> {
    let mut lines: Vec<Line> = Vec::new();
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // Lossy, so that a cut inside a character is reported as the truncation that it is.
    let text = text::unix_lines(&String::from_utf8_lossy(&bytes));
    let path = path.display();
    for (number, line) in numbered(&text) {
        let line: Line = serde_json::from_str(line).map_err(|error| match error.is_eof() {
            true => anyhow!("{path} is truncated in the middle of line {number}; record it again"),
            false => {
                anyhow!(
                    "{path}, line {number}, is malformed at column {}; record it again",
                    error.column()
                )
            }
        })?;
        let expected = lines.len() as u64 + 1;
        ensure!(
            line.seq == expected,
            "{path}, line {number}, holds event {} where {expected} belongs; record it again",
            line.seq
        );
        lines.push(line);
    }
    let last = lines.last().map_or("nothing", |line| &line.kind);
    ensure!(
        last == SESSION_END,
        "{path} is truncated after line {} ({last}): {SESSION_END} is missing; record it again",
        lines.len()
    );
    Ok(lines)
}

fn read_legacy(folder: &Path) -> Result<Vec<Line>> {
    let mut texts = Vec::new();
    for path in segments(folder)? {
        let unpack = || {
            anyhow::Ok(text::read(
                ruzstd::decoding::StreamingDecoder::new(File::open(&path)?)?,
                MAX_SEGMENT_BYTES,
            )?)
        };
        let text = unpack().with_context(|| format!("cannot read {}", path.display()))?;
        texts.push((path, text));
    }
    let active = folder.join(EVENTS_FILE);
    if active.exists() || texts.is_empty() {
        let text = text::read_file(&active)?;
        texts.push((active, text));
    }
    let mut lines = Vec::new();
    for (path, text) in &texts {
        for (number, line) in numbered(text) {
            match legacy::parse(line) {
                Ok(line) => lines.push(line),
                Err(_) => stderr::warn(format_args!(
                    "{}, line {number}, is malformed or truncated, and is skipped",
                    path.display()
                )),
            }
        }
    }
    Ok(lines)
}

/// The rotated parts, `events-NNN.jsonl.zst`, oldest first.
fn segments(folder: &Path) -> Result<Vec<PathBuf>> {
    let number = |name: &str| {
        name.strip_prefix("events-")?
            .strip_suffix(".jsonl.zst")?
            .parse::<u64>()
            .ok()
    };
    let mut found: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| Some((number(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}
