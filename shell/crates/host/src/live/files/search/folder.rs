//! A folder of a search. To ask a container for each file would take far longer than to read it, so
//! the shell opens an entry itself, if the tools' user plainly could. For any other it gives `None`,
//! and the walk opens that as `read_file` would.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{DirEntry, FileType};
use nexus_environment::Opened;
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags, fgetxattr};

use super::super::access::{MAX_WHOLE_BYTES, entries_of, is_in_proc};

/// Each folder above an entry is held open, and an agent must not use up the descriptors.
const MAX_DEPTH: usize = 32;
const READ: u32 = 0o4;
const ENTER: u32 = 0o5;

pub struct Folder {
    pub path: PathBuf,
    /// `None` unless the shell may open its entries.
    handle: Option<File>,
    /// What no agent may see in it, relative to it.
    hidden: Vec<PathBuf>,
    /// The host's id for the tools' user.
    user: u32,
}

impl Folder {
    pub fn new(path: &Path, opened: &Opened, user: u32) -> io::Result<Self> {
        let mut folder = Self {
            path: path.to_owned(),
            handle: None,
            hidden: opened.hidden.clone(),
            user,
        };
        folder.hold(opened.file.try_clone()?);
        Ok(folder)
    }

    pub fn inner(&self, name: &OsStr) -> Option<Self> {
        let hidden = self.hidden.iter().flat_map(|it| it.strip_prefix(name));
        let mut inner = Self {
            path: self.path.join(name),
            handle: None,
            hidden: hidden.map(Path::to_owned).collect(),
            user: self.user,
        };
        inner.hold(self.open(name, OFlags::DIRECTORY)?);
        Some(inner)
    }

    fn hold(&mut self, handle: File) {
        let is_direct = self.path.iter().count() < MAX_DEPTH
            && matches!(is_in_proc(&handle), Ok(false))
            && matches!(handle.metadata(), Ok(it) if self.permits(&handle, &it, ENTER));
        self.handle = is_direct.then_some(handle);
    }

    pub fn list(&self) -> Option<Vec<(OsString, FileType)>> {
        let (file, hidden) = (self.handle.as_ref()?.try_clone().ok()?, self.hidden.clone());
        entries_of(Opened { file, hidden }).ok().map(names)
    }

    /// A regular file, and its size.
    pub fn file(&self, name: &OsStr) -> Option<(File, u64)> {
        let file = self.open(name, OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let metadata = file.metadata().ok()?;
        let is_direct = metadata.is_file() && self.permits(&file, &metadata, READ);
        is_direct.then_some((file, metadata.len()))
    }

    pub fn read(&self, name: &OsStr) -> Option<Vec<u8>> {
        let (file, size) = self.file(name).filter(|it| it.1 <= MAX_WHOLE_BYTES)?;
        // The spare byte tells of a file that is longer than it says, without a second read.
        let mut content = Vec::with_capacity(size as usize + 1);
        let length = rustix::io::read(file, spare_capacity(&mut content)).ok()?;
        (length as u64 == size).then_some(content)
    }

    fn open(&self, name: &OsStr, flags: OFlags) -> Option<File> {
        let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = rustix::fs::openat(self.handle.as_ref()?, name, flags, Mode::empty());
        opened.ok().map(File::from)
    }

    /// Whether the user has these rights as its owner, or everyone has them.
    fn permits(&self, file: &File, metadata: &Metadata, rights: u32) -> bool {
        let has = |bits| metadata.mode() & bits == bits;
        let has_access_list = || fgetxattr(file, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        self.user == metadata.uid() && has(rights * 0o100)
            || has(rights * 0o111) && !has_access_list()
    }
}

pub fn names(entries: Vec<DirEntry>) -> Vec<(OsString, FileType)> {
    let named = |entry: DirEntry| Some((entry.file_name(), entry.file_type().ok()?));
    entries.into_iter().filter_map(named).collect()
}
