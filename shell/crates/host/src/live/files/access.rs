//! Opens, writes and lists what a tool names.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cap_std::fs::{Dir, DirEntry};
use nexus_base::Failure;
use nexus_container::protocol::Purpose;
use nexus_environment::{Opened, disk, files};
use nexus_record::effects::files::{FileError, FolderEntry, ListFolder, Locate, RootId, WriteFile};

use crate::live::capabilities::{Capabilities, Perform, Place};

/// The largest file that is edited, searched or read by lines.
pub const MAX_WHOLE_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;

pub fn open(
    run: &mut Capabilities,
    root: RootId,
    path: impl AsRef<Path>,
    purpose: Purpose,
) -> io::Result<Opened> {
    let path = path.as_ref();
    check_length(&path.to_string_lossy())?;
    match &mut run.place {
        Place::Environment(environment) => {
            files::open(&mut environment.main, root, path, purpose, run.deadline)
        }
        Place::DryRun(view) => view.open_in_root(root, path, purpose),
    }
}

pub fn blame_quota(run: &mut Capabilities, error: io::Error) -> io::Error {
    let container = run.place.container().ok();
    disk::blame_quota(error, container.and_then(|it| it.disk_quota()))
}

fn write(run: &mut Capabilities, wanted: &WriteFile) -> io::Result<()> {
    let (root, path, content) = (&wanted.root, &wanted.path, &wanted.content);
    let written = open(run, *root, path, Purpose::Write)
        .and_then(|opened| overwrite(&opened.file, content.as_bytes()));
    written.map_err(|error| blame_quota(run, error))
}

/// In place, which keeps a file's mode, its owner and its other names.
pub fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let is_shorter = (content.len() as u64) < regular_size(file)?;
    file.write_all_at(content, 0)?;
    // Not emptied first: ext4 takes that as a sign to write the file to disk at its close.
    if is_shorter {
        file.set_len(content.len() as u64)?;
    }
    Ok(())
}

fn list(
    run: &mut Capabilities,
    ListFolder { root, path }: &ListFolder,
) -> io::Result<Vec<FolderEntry>> {
    let folder = open(run, *root, path, Purpose::List)?;
    as_root(run, || {
        Ok(entries_of(folder)?.iter().filter_map(describe).collect())
    })
}

/// The tool's user was allowed to open it, and the shell's may not be.
pub fn as_root<T>(run: &Capabilities, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match &run.place {
        Place::Environment(environment) => environment.main.as_root(work),
        Place::DryRun(_) => work(),
    }
}

/// Sorted by name.
pub fn entries_of(Opened { file, hidden }: Opened) -> io::Result<Vec<DirEntry>> {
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

/// Describes an entry, or gives `None` if a command that runs beside us has just removed it.
pub fn describe(entry: &DirEntry) -> Option<FolderEntry> {
    let metadata = entry.metadata().ok()?;
    Some(FolderEntry {
        name: entry.file_name().to_string_lossy().into_owned(),
        is_dir: metadata.is_dir(),
        size: metadata.len(),
    })
}

pub fn read_whole(file: &File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let size = regular_size(file)?;
    if size > max_bytes {
        let cause = format!("it has {size} bytes, and the limit is {max_bytes}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// By its byte order mark.
pub fn is_utf16(content: &[u8]) -> bool {
    matches!(content, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

/// Has each effect performed by a function that speaks of I/O. The text names its errors.
macro_rules! file_effects {
    ($($effect:ty = $act:ident, $what:expr, in_dry_run: $is_harmless:literal;)*) => {$(
        impl $crate::live::capabilities::Perform for $effect {
            const CHANGES_NOTHING: bool = $is_harmless;

            fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, nexus_base::Failure> {
                $crate::live::files::access::for_engine($what, $act(run, self))
            }
        }
    )*};
}
pub(super) use file_effects;

file_effects! {
    WriteFile = write, "cannot write a file", in_dry_run: false;
    ListFolder = list, "cannot list a folder", in_dry_run: true;
}

impl Perform for Locate {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        let container = run.place.container()?;
        let found = check_length(&self.path)
            .and_then(|()| files::locate(container, self.root, self.path.as_ref(), run.deadline));
        let found = for_engine("cannot find a file", found)?.ok().flatten();
        Ok(found.and_then(|path| path.into_os_string().into_string().ok()))
    }
}

/// A fault of the machine ends the run. Any other error is the engine's to pass on.
pub fn for_engine<T>(what: &str, result: io::Result<T>) -> Result<Result<T, FileError>, Failure> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Err(FileError::NotFound)),
        Err(error) => {
            Failure::check_host(what, &error).map(|()| Err(FileError::Other(error.to_string())))
        }
    }
}

pub fn check_length(path: &str) -> io::Result<()> {
    if path.len() > MAX_PATH_BYTES {
        return Err(io::Error::other(format!(
            "the path is over {MAX_PATH_BYTES} bytes long"
        )));
    }
    Ok(())
}

/// Fails for anything but a regular file.
pub fn regular_size(file: &File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(if metadata.is_dir() {
            "it is a directory"
        } else {
            "it is not a regular file"
        }));
    }
    if is_in_proc(file)? {
        return Err(io::Error::other("files under /proc are never opened"));
    }
    Ok(metadata.len())
}

/// There, this process or its init process would be reading its own keys and memory.
#[cfg(target_os = "linux")]
pub fn is_in_proc(file: &File) -> io::Result<bool> {
    Ok(rustix::fs::fstatfs(file)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
pub fn is_in_proc(_: &File) -> io::Result<bool> {
    Ok(false)
}
