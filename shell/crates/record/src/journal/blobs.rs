//! Images and documents, each stored once. A `blob` line holds the base64, and the lines that
//! follow name it by its hash. Nothing but the writer and the reader sees this form.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::line::Line;

pub const KIND: &str = "blob";
const REFERENCE: &str = "nexus-blob:";
const HASH_DIGITS: usize = 64;
/// A shorter run would grow by becoming a reference.
const MIN_BYTES: usize = REFERENCE.len() + HASH_DIGITS;
/// What comes before one: in a URL, in a file that was read, and in MCP's results.
const LEAD_INS: [&str; 4] = [
    ";base64,",
    r#""base64":""#,
    r#"\"data\":\""#,
    r#"\"blob\":\""#,
];

#[derive(Serialize, Deserialize)]
pub struct Blob<'a> {
    /// The hash of the base64.
    sha256: String,
    base64: Cow<'a, str>,
}

/// The hashes of those that a journal holds so far.
#[derive(Default)]
pub struct Stored(BTreeSet<String>);

impl Stored {
    /// The payload with references in place of its blobs, and those of them that are new. `None`
    /// if it is to be stored as it is.
    pub fn take_out<'a>(&mut self, payload: &'a str) -> Option<(String, Vec<Blob<'a>>)> {
        let spans = spans(payload);
        if spans.is_empty() || payload.contains(REFERENCE) {
            return None;
        }
        let (mut rest, mut new, mut copied) = (String::new(), Vec::new(), 0);
        for span in spans {
            let base64 = &payload[span.clone()];
            let sha256 = hex::encode(Sha256::digest(base64));
            rest.extend([&payload[copied..span.start], REFERENCE, &sha256]);
            copied = span.end;
            if self.0.insert(sha256.clone()) {
                new.push(Blob {
                    sha256,
                    base64: base64.into(),
                });
            }
        }
        Some((rest + &payload[copied..], new))
    }
}

/// Every line passes through here, so this looks at one byte in `MIN_BYTES` where it can.
fn spans(payload: &str) -> Vec<Range<usize>> {
    let is_foreign = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"+/=".contains(byte);
    let (bytes, mut spans, mut probe) = (payload.as_bytes(), Vec::new(), MIN_BYTES);
    while probe < bytes.len() {
        let start = bytes[..probe]
            .iter()
            .rposition(is_foreign)
            .map_or(0, |at| at + 1);
        let end = bytes[probe..]
            .iter()
            .position(is_foreign)
            .map_or(bytes.len(), |at| probe + at);
        let leads_in = |text: &&str| bytes[..start].ends_with(text.as_bytes());
        if end - start >= MIN_BYTES && LEAD_INS.iter().any(leads_in) {
            spans.push(start..end);
        }
        probe = end + MIN_BYTES;
    }
    spans
}

/// Puts the blobs back, as a journal is read.
pub struct Restorer {
    blobs: BTreeMap<String, String>,
    /// A short journal could otherwise name one blob until the memory is full.
    room: usize,
}

impl Restorer {
    pub fn within(max_bytes: usize) -> Self {
        Self {
            blobs: BTreeMap::new(),
            room: max_bytes,
        }
    }

    /// Puts a line's blobs back, or gives `None` for a blob's own line.
    pub fn restore(&mut self, mut line: Line) -> Result<Option<Line>> {
        if line.kind == KIND {
            let Blob { sha256, base64 } = line.parse()?;
            self.blobs.insert(sha256, base64.into_owned());
            return Ok(None);
        }
        if line.has_blobs {
            let mut pieces = line.payload().split(REFERENCE);
            let mut whole = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let (sha256, rest) = piece.split_at_checked(HASH_DIGITS).unwrap_or_default();
                let base64 = self
                    .blobs
                    .get(sha256)
                    .context("it names a blob that no line before it holds")?;
                ensure!(
                    base64.len() <= self.room,
                    "its blobs pass the limit of a journal"
                );
                self.room -= base64.len();
                whole.extend([base64, rest]);
            }
            line.payload = Some(RawValue::from_string(whole)?);
        }
        Ok(Some(line))
    }
}
