//! Reads a file: by bytes, by lines, or whole.

use std::io::{self, Read, Seek, SeekFrom};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nexus_base::text;
use nexus_container::protocol::Purpose;
use nexus_record::effects::files::{Chunk, Encoded, Lines, ReadBase64, ReadChunk, ReadLines};

use super::access::{self, MAX_WHOLE_BYTES, open, read_whole, regular_size};
use crate::live::capabilities::Capabilities;

const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 2000;
const CANNOT_READ: &str = "cannot read a file";

fn read(run: &mut Capabilities, wanted: &ReadChunk) -> io::Result<Chunk> {
    let (offset, length) = (wanted.offset, wanted.length);
    let mut file = open(run, wanted.root, &wanted.path, Purpose::Read)?.file;
    let file_size = regular_size(&file)?;
    let length = length
        .min(MAX_CHUNK_BYTES)
        .min(file_size.saturating_sub(offset)) as usize;
    let mut bytes = Vec::with_capacity(length + 4);
    if length > 0 {
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        file.take((length as u64 + 3).min(file_size - offset))
            .read_to_end(&mut bytes)?;
    }
    // Ends before a character that the window splits, unless nothing would be left.
    let shorter = (length.saturating_sub(3).max(1)..=length).rev();
    let end = shorter
        .chain(length..length + 4)
        .find(starts_character_of(&bytes))
        .unwrap_or(length);
    bytes.truncate(end);
    // A window may begin inside a character, which is no fault of the file.
    let split = (0..=3)
        .find(starts_character_of(&bytes))
        .filter(|_| offset > 0)
        .unwrap_or(0);
    Ok(Chunk {
        is_utf8: str::from_utf8(&bytes[split..]).is_ok(),
        bytes: bytes.len() as u64,
        text: String::from_utf8(bytes)
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned()),
        file_size,
    })
}

fn read_lines(run: &mut Capabilities, wanted: &ReadLines) -> io::Result<Lines> {
    let file = open(run, wanted.root, &wanted.path, Purpose::Read)?.file;
    let (stored, mut decoded) = (read_whole(&file, MAX_WHOLE_BYTES)?, Vec::new());
    text::decoded(&stored[..]).read_to_end(&mut decoded)?;
    if decoded.contains(&0) {
        return Err(io::Error::other("it is binary, and not UTF-8 text"));
    }
    let text = String::from_utf8_lossy(&decoded);
    let mut room = wanted.max_bytes.min(MAX_CHUNK_BYTES) as usize;
    let shown = (text.lines())
        .skip(wanted.first.saturating_sub(1) as usize)
        .take(wanted.count as usize)
        .map(shorten)
        .take_while(|line| {
            let left = room.saturating_sub(line.len() + 1);
            std::mem::replace(&mut room, left) > 0
        });
    Ok(Lines {
        shown: shown.collect(),
        total: text.lines().count() as u64,
        is_utf8: str::from_utf8(&stored).is_ok(),
    })
}

fn read_base64(run: &mut Capabilities, wanted: &ReadBase64) -> io::Result<Encoded> {
    let file = open(run, wanted.root, &wanted.path, Purpose::Read)?.file;
    let bytes = read_whole(&file, wanted.max_bytes.min(MAX_WHOLE_BYTES))?;
    // Encoded, a key would pass the scrubbing.
    let text = String::from_utf8_lossy(&bytes);
    if run.reporter.secrets.scrub(&text) != text {
        return Err(io::Error::other("it holds an API key"));
    }
    Ok(Encoded {
        base64: BASE64_STANDARD.encode(bytes),
    })
}

fn starts_character_of(bytes: &[u8]) -> impl Fn(&usize) -> bool {
    |at| bytes.get(*at).is_none_or(|byte| byte & 0xC0 != 0x80)
}

fn shorten(line: &str) -> String {
    match line.split_at(line.floor_char_boundary(MAX_LINE_BYTES)) {
        (whole, "") => whole.to_owned(),
        (head, rest) => format!("{head}[… {} more bytes on this line]", rest.len()),
    }
}

access::file_effects! {
    ReadChunk = read, CANNOT_READ, in_dry_run: true;
    ReadLines = read_lines, CANNOT_READ, in_dry_run: false;
    ReadBase64 = read_base64, CANNOT_READ, in_dry_run: false;
}
