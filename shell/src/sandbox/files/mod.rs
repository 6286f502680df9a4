//! Files and folders. The environment decides what a path means. Only regular files are used,
//! because commands plant pipes.

mod editing;
mod granted;
mod reading;
mod search;
mod splice;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use cap_std::fs::{Dir, DirEntry};

use super::environment::Opened;
use super::keeper::protocol::Purpose;
use super::{Capabilities, Perform};
use crate::effects::files::{FileError, FolderEntry, ListFolder, Locate, RootId, WriteFile};
use crate::failure::Failure;

/// Of a file that is edited, searched or read by lines.
const MAX_WHOLE_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;

impl Capabilities {
    fn open(&mut self, root: RootId, path: &str, purpose: Purpose) -> io::Result<Opened> {
        check_length(path)?;
        self.environment
            .open(root, path.as_ref(), purpose, self.deadline)
    }

    fn write(
        &mut self,
        WriteFile {
            root,
            path,
            content,
            ..
        }: &WriteFile,
    ) -> io::Result<()> {
        let written = self
            .open(*root, path, Purpose::Write)
            .and_then(|mut opened| {
                regular_size(&opened.file)?;
                opened.file.set_len(0)?;
                opened.file.write_all(content.as_bytes())
            });
        written.map_err(|error| self.environment.blame_disk_quota(error))
    }

    fn list(&mut self, ListFolder { root, path }: &ListFolder) -> io::Result<Vec<FolderEntry>> {
        let entries = entries_of(self.open(*root, path, Purpose::List)?)?;
        Ok(entries.iter().filter_map(describe).collect())
    }
}

/// Sorted by name.
fn entries_of(Opened { file, hidden }: Opened) -> io::Result<Vec<DirEntry>> {
    let entries = Dir::from_std_file(file).entries()?.take(MAX_ENTRIES + 1);
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    if entries.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!(
            "it has over {MAX_ENTRIES} entries"
        )));
    }
    entries.retain(|entry| !hidden.contains(&entry.file_name().into()));
    entries.sort_by_cached_key(DirEntry::file_name);
    Ok(entries)
}

/// `None` if a command that runs beside us has just removed it.
fn describe(entry: &DirEntry) -> Option<FolderEntry> {
    let metadata = entry.metadata().ok()?;
    Some(FolderEntry {
        name: entry.file_name().to_string_lossy().into_owned(),
        is_dir: metadata.is_dir(),
        size: metadata.len(),
    })
}

fn read_whole(file: &File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let size = regular_size(file)?;
    if size > max_bytes {
        let cause = format!("it has {size} bytes, and the limit is {max_bytes}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Perform for Locate {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let Capabilities {
            environment,
            deadline,
            ..
        } = capabilities;
        let found = check_length(&self.path)
            .and_then(|()| environment.locate(self.root, self.path.as_ref(), *deadline));
        let found = for_engine("cannot find a file", found)?.ok().flatten();
        Ok(found.and_then(|path| path.into_os_string().into_string().ok()))
    }
}

impl Perform for WriteFile {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot write a file", capabilities.write(self))
    }
}

impl Perform for ListFolder {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot list a folder", capabilities.list(self))
    }
}

/// A fault of the machine ends the run. Any other error is the engine's to pass on.
fn for_engine<T>(what: &str, result: io::Result<T>) -> Result<Result<T, FileError>, Failure> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Err(FileError::NotFound)),
        Err(error) => {
            Failure::check_host(what, &error).map(|()| Err(FileError::Other(error.to_string())))
        }
    }
}

fn check_length(path: &str) -> io::Result<()> {
    if path.len() > MAX_PATH_BYTES {
        return Err(io::Error::other(format!(
            "the path is over {MAX_PATH_BYTES} bytes long"
        )));
    }
    Ok(())
}

/// Fails for anything but a regular file.
fn regular_size(file: &File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(if metadata.is_dir() {
            "it is a directory"
        } else {
            "it is not a regular file"
        }));
    }
    // There, this process or its keeper would be reading its own keys and memory.
    #[cfg(target_os = "linux")]
    if rustix::fs::fstatfs(file)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
        return Err(io::Error::other("files under /proc are never opened"));
    }
    Ok(metadata.len())
}
