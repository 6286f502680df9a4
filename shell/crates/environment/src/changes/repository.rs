//! Reads git's own files for a working tree. No git is run on a repository that an agent has had.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cap_std::fs::Dir;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use rustix::fs::{Mode, OFlags};

use super::index::Index;
use super::version::Entry;

const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 128 << 20;

pub struct Repository {
    own: Dir,
    /// The folder that a worktree shares with the others.
    common: Option<Dir>,
}

impl Repository {
    /// A worktree's or a submodule's `.git` is a file that names a folder elsewhere. Only one that
    /// `is_users` own is followed, since an agent or an image could name any of this machine's.
    pub fn of(top: &Dir, is_users: bool) -> Option<Self> {
        let named = |folder: &Dir, file, prefix: &[u8]| {
            let text = read_text(folder, file).filter(|_| is_users)?;
            let path = OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii());
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::openat(folder, path, flags, Mode::empty())
                .ok()
                .map(Dir::from)
        };
        let own = top
            .open_dir(".git")
            .ok()
            .or_else(|| named(top, ".git", b"gitdir:"))?;
        Some(Self {
            common: named(&own, "commondir", b""),
            own,
        })
    }

    pub fn index(&self) -> Option<Index> {
        Index::parse(&read(&self.own, "index", MAX_INDEX_BYTES)?)
    }

    pub fn excluded(&self) -> Option<Vec<u8>> {
        self.shared("info/exclude")
    }

    /// The hash that names its objects.
    pub fn hash(repository: Option<&Self>) -> &'static Algorithm {
        let config = repository
            .and_then(|it| it.shared("config"))
            .unwrap_or_default();
        let mut lines = config.split(|byte| *byte == b'\n');
        match lines.any(|line| line.trim_ascii() == b"objectformat = sha256") {
            true => &SHA256,
            false => &SHA1_FOR_LEGACY_USE_ONLY,
        }
    }

    fn shared(&self, path: &str) -> Option<Vec<u8>> {
        read_text(self.common.as_ref().unwrap_or(&self.own), path)
    }
}

pub fn read_text(folder: &Dir, path: &str) -> Option<Vec<u8>> {
    read(folder, path, MAX_TEXT_BYTES)
}

/// Like git, it follows no link to a file of rules.
fn read(folder: &Dir, path: &str, max_bytes: u64) -> Option<Vec<u8>> {
    let file = Entry::find(Some(folder), path.as_ref())
        .ok()??
        .into_version()?;
    if file.is_link() {
        return None;
    }
    file.content(max_bytes)
}
