//! The paths that git tracks, read from its index.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An entry's times, place, mode, owner and size.
const STAT_BYTES: usize = 40;
/// SHA-1's, and SHA-256's.
const HASH_BYTES: [usize; 2] = [20, 32];
const IS_EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
/// Version 4 shares the starts of names, so a small index can spell very many bytes.
const MAX_NAME_BYTES: usize = 128 << 20;

pub struct Index(BTreeSet<PathBuf>);

impl Index {
    /// `None` if it is damaged, or split over two files.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        HASH_BYTES
            .into_iter()
            .find_map(|hash| Self::parse_with(bytes, hash))
    }

    /// Whether it has this file, or any beneath this folder.
    pub fn has(&self, path: &Path) -> bool {
        let next = self.0.range(path.to_owned()..).next();
        next.is_some_and(|next| next.starts_with(path))
    }

    fn parse_with(bytes: &[u8], hash_bytes: usize) -> Option<Self> {
        let mut rest = bytes.strip_prefix(b"DIRC")?;
        let (version, count) = (number(&mut rest)?, number(&mut rest)?);
        let (mut paths, mut name, mut room) = (BTreeSet::new(), Vec::new(), MAX_NAME_BYTES);
        for _ in 0..count {
            let start = rest.len();
            rest.split_off(..STAT_BYTES + hash_bytes)?;
            let flags = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
            if flags & IS_EXTENDED != 0 {
                rest.split_off(..2)?;
            }
            let dropped = if version == 4 {
                varint(&mut rest)?
            } else {
                name.len()
            };
            name.truncate(name.len().checked_sub(dropped)?);
            name.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
            let padding = if version == 4 {
                1
            } else {
                8 - (start - rest.len()) % 8
            };
            rest.split_off(..padding)?;
            if name.len() != usize::from(flags & NAME_LENGTH) {
                return None;
            }
            room = room.checked_sub(name.len())?;
            paths.insert(OsStr::from_bytes(&name).into());
        }
        while rest.len() > hash_bytes {
            let (extension, size) = (rest.split_off(..4)?, number(&mut rest)?);
            rest.split_off(..size).filter(|_| extension != b"link")?;
        }
        (rest.len() == hash_bytes).then_some(Self(paths))
    }
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?)
        .try_into()
        .ok()
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
