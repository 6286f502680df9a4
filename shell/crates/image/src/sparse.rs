//! Writes a layer's files with their holes, and reads the three forms in which a PAX archive says
//! where those are.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::compression::BUFFER_BYTES;

const BLOCK_BYTES: usize = 512;
const MAX_MAP_BYTES: usize = 4 << 20;
const MALFORMED: &str = "its map of holes is malformed";

/// What an entry's `GNU.sparse` records say.
#[derive(Default)]
pub struct Sparse {
    /// The header's own name is a stand-in then.
    pub name: Option<PathBuf>,
    /// With its holes. `None` if the entry is not sparse in this way.
    pub size: Option<u64>,
    /// Each stretch's offset, and then its length.
    map: Vec<u64>,
    has_map_in_contents: bool,
}

impl Sparse {
    pub fn of(entry: &mut tar::Entry<impl Read>) -> Result<Self> {
        let mut sparse = Self::default();
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let value = record.value_bytes();
            match record.key_bytes().strip_prefix(b"GNU.sparse.") {
                Some(b"name") => sparse.name = Some(OsStr::from_bytes(value).into()),
                Some(b"size" | b"realsize") => sparse.size = Some(number(value)?),
                Some(b"major") => sparse.has_map_in_contents = value == b"1",
                Some(b"map" | b"offset" | b"numbytes") => {
                    let parts = value.split(|byte| *byte == b',');
                    for part in parts.filter(|part| !part.is_empty()) {
                        sparse.map.push(number(part)?);
                    }
                }
                _ => {}
            }
        }
        Ok(sparse)
    }

    /// Writes an entry's contents, of which there are `stored` bytes.
    pub fn write(mut self, contents: &mut impl Read, stored: u64, file: &File) -> Result<()> {
        let size = self.size.unwrap_or(stored);
        if self.size.is_none() {
            self.map = vec![0, size];
        } else if self.has_map_in_contents {
            self.map = read_map(contents)?;
        }
        let mut buffer = vec![0; BUFFER_BYTES.min(stored as usize).max(1)];
        for &[start, length] in self.map.as_chunks().0 {
            let end = start.checked_add(length).filter(|end| *end <= size);
            let (end, room) = (end.context(MALFORMED)?, buffer.len());
            for offset in (start..end).step_by(room) {
                let piece = &mut buffer[..room.min((end - offset) as usize)];
                contents.read_exact(piece).map_err(cut_short)?;
                // Most builders store a hole as zeros.
                if piece.iter().any(|byte| *byte != 0) {
                    file.write_all_at(piece, offset)?;
                }
            }
        }
        Ok(file.set_len(size)?)
    }
}

fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the archive is cut short"),
        _ => error,
    }
}

fn number(digits: &[u8]) -> Result<u64> {
    let number = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
    number.context(MALFORMED)
}

/// A number on each line, of which the first counts the stretches. The last block is padded.
fn read_map(contents: &mut impl Read) -> Result<Vec<u64>> {
    let (mut numbers, mut line) = (Vec::new(), Vec::new());
    for _ in 0..MAX_MAP_BYTES / BLOCK_BYTES {
        let mut block = [0; BLOCK_BYTES];
        contents.read_exact(&mut block).map_err(cut_short)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                ensure!(line.len() <= 20, MALFORMED);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line))?);
            if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                return Ok(numbers.split_off(1));
            }
        }
    }
    None.context(MALFORMED)
}
