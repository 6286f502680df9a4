//! Copies a file, and leaves its holes as holes.

use std::fs::File;
use std::io::{self, Read, Seek};

use rustix::fs::SeekFrom;
use rustix::io::Errno;

const PIECE_BYTES: u64 = 8 << 20;

/// Copies the first `length` bytes into a new file. `go_on` is asked before each piece.
pub fn copy(
    mut original: &File,
    mut copy: &File,
    length: u64,
    go_on: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let mut offset = 0;
    while offset < length {
        go_on()?;
        let start = match rustix::fs::seek(original, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        offset = rustix::fs::seek(original, SeekFrom::Hole(start))?
            .clamp(start + 1, start + PIECE_BYTES);
        original.seek(io::SeekFrom::Start(start))?;
        copy.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut original.take(offset - start), &mut copy)?;
    }
    copy.set_len(length)
}
