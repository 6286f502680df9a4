//! A file or a link, as it was or as it is.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};

/// The kernel stamps files with a clock that may be this far behind.
const CLOCK_LAG: Duration = Duration::from_millis(20);
/// Beyond this, a file with its old size and time is taken to be unchanged.
const MAX_REREAD_BYTES: u64 = 16 << 20;

pub struct Entry<'a> {
    folder: &'a Dir,
    name: &'a Path,
    metadata: Metadata,
}

impl<'a> Entry<'a> {
    pub fn find(folder: Option<&'a Dir>, name: &'a Path) -> io::Result<Option<Self>> {
        let Some(folder) = folder else {
            return Ok(None);
        };
        match folder.symlink_metadata(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(|metadata| {
                Some(Self {
                    folder,
                    name,
                    metadata,
                })
            }),
        }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn is_mount(&self) -> bool {
        let differs = |above: Metadata| above.dev() != self.metadata.dev();
        self.metadata.is_dir() && self.folder.dir_metadata().is_ok_and(differs)
    }

    pub fn as_folder(entry: Option<&Self>) -> io::Result<Option<Dir>> {
        let folder = entry.filter(|entry| entry.metadata.is_dir());
        folder
            .map(|entry| entry.folder.open_dir(entry.name))
            .transpose()
    }

    /// The entry as a file or a link, or `None` for a folder, a pipe or a socket.
    pub fn into_version(self) -> Option<Version<'a>> {
        (self.metadata.is_file() || self.metadata.is_symlink()).then_some(Version::Stored(self))
    }

    /// A copy keeps all three, except a link's time.
    fn stamp(&self) -> (u64, (i64, i64), u32) {
        let file = &self.metadata;
        (file.len(), (file.mtime(), file.mtime_nsec()), file.mode())
    }
}

/// Whether a file has changed since then, by a time that no program can set back.
pub fn was_touched_since(file: &Metadata, moment: SystemTime) -> bool {
    let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH + changed + CLOCK_LAG >= moment
}

pub enum Version<'a> {
    Stored(Entry<'a>),
    /// One of a request's files.
    Given {
        text: &'a str,
        mode: u32,
    },
}

impl Version<'_> {
    pub fn may_differ(sides: &Sides<Self>, filled_at: SystemTime) -> bool {
        match sides {
            [None, None] => false,
            [Some(Self::Stored(old)), Some(Self::Stored(new))] if old.stamp() == new.stamp() => {
                was_touched_since(&new.metadata, filled_at)
                    && new.metadata.len() <= MAX_REREAD_BYTES
                    && !Self::have_same_content(sides)
            }
            [Some(old), Some(new)] => {
                old.is_link() != new.is_link()
                    || old.mode() != new.mode()
                    || !Self::have_same_content(sides)
            }
            _ => true,
        }
    }

    fn have_same_content(sides: &Sides<Self>) -> bool {
        let [Some(old), Some(new)] = sides else {
            return false;
        };
        old.len() == new.len()
            && old
                .content(MAX_REREAD_BYTES)
                .is_some_and(|old| Some(old) == new.content(MAX_REREAD_BYTES))
    }

    pub fn is_link(&self) -> bool {
        matches!(self, Self::Stored(entry) if entry.metadata.is_symlink())
    }

    pub fn mode(&self) -> u32 {
        match self {
            Self::Stored(entry) => entry.metadata.mode() & 0o7777,
            Self::Given { mode, .. } => *mode,
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Stored(entry) => entry.metadata.len(),
            Self::Given { text, .. } => text.len() as u64,
        }
    }

    /// A link's is its target. `None` if it is unreadable, or over the limit.
    pub fn content(&self, max_bytes: u64) -> Option<Vec<u8>> {
        let Entry { folder, name, .. } = match self {
            _ if self.len() > max_bytes => return None,
            Self::Given { text, .. } => return Some(text.as_bytes().to_vec()),
            Self::Stored(entry) => entry,
        };
        if self.is_link() {
            let target = folder.read_link_contents(name).ok()?;
            return Some(target.into_os_string().into_vec());
        }
        // A command may just have put a pipe in its place.
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let (file, mut bytes) = (folder.open_with(name, &options).ok()?, Vec::new());
        file.take(max_bytes).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// The content as text, or `None` for what git and people would call binary.
pub fn as_text(content: &[u8]) -> Option<&str> {
    str::from_utf8(content)
        .ok()
        .filter(|text| !text.contains('\0'))
}

/// What was there before, and what is there now.
pub type Sides<T> = [Option<T>; 2];
