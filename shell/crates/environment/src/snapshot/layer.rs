//! A container's changes as a tar archive, in the form of an OCI layer.

use std::fs::File;
use std::path::Path;

pub(super) const MAX_ENTRIES: usize = 1_000_000;
pub(super) const WHITEOUT: &str = ".wh.";
pub(super) const OPAQUE: &str = ".wh..wh..opq";
/// The record on an entry that is no agent's work. Readers of tar pass over a comment.
pub(super) const OF_SET_UP: (&str, &[u8]) = ("comment", b"set-up");

pub struct Layer {
    pub archive: File,
    /// When each entry was modified, in nanoseconds. In the archive, what was written during the trial
    /// has the time 0, so that the same work gives the same bytes.
    pub times: Vec<i64>,
}

/// Whether no name in the path would be taken for a whiteout.
pub fn can_hold(path: &Path) -> bool {
    let mut names = path.iter();
    !names.any(|name| name.as_encoded_bytes().starts_with(WHITEOUT.as_bytes()))
}
