//! Files and folders. The environment decides what a path means. Only regular files are used,
//! because commands plant pipes.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};

use cap_std::fs::Dir;

use super::environment::{self, Root};
use super::grants::Granted;
use super::keeper::protocol::Purpose;
use super::{Capabilities, Perform};
use crate::effects::files::{
    Chunk, FileError, FolderEntry, ListFolder, Locate, OpenRoot, ReadChunk, ReadText, RootId,
    WORKSPACE, WriteFile,
};
use crate::effects::grants::{Grant, Refusal};
use crate::failure::Failure;
use crate::text;
use crate::wire::MAX_CONFIG_BYTES;

const MAX_ROOTS: usize = 128;
const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;

impl Capabilities {
    /// A writable one is created if it is missing.
    fn open_root(&mut self, granted: &Granted, writable: bool) -> io::Result<RootId> {
        let roots = &mut self.environment.roots;
        if roots.len() == MAX_ROOTS {
            return Err(io::Error::other(format!(
                "a config may name {MAX_ROOTS} folders at most"
            )));
        }
        if writable {
            std::fs::create_dir_all(&granted.grant)?;
        }
        let (top, inner) = granted.open()?;
        if writable {
            top.create_dir_all(&inner)?;
        }
        top.open_dir(inner)?;
        roots.push(Root {
            path: granted.path(),
            writable,
        });
        Ok(roots.len() as RootId)
    }

    fn open(
        &mut self,
        root: RootId,
        path: &str,
        purpose: Purpose,
    ) -> io::Result<environment::Opened> {
        check_length(path)?;
        self.environment
            .open(root, path.as_ref(), purpose, self.deadline)
    }

    fn read(
        &mut self,
        &ReadChunk {
            root,
            ref path,
            offset,
            length,
        }: &ReadChunk,
    ) -> io::Result<Chunk> {
        let mut file = self.open(root, path, Purpose::Read)?.file;
        let file_size = regular_size(&file)?;
        let length = length
            .min(MAX_CHUNK_BYTES)
            .min(file_size.saturating_sub(offset)) as usize;
        let mut bytes = Vec::with_capacity(length + 4);
        if length > 0 {
            file.seek(SeekFrom::Start(offset))?;
            file.take((length as u64 + 3).min(file_size - offset))
                .read_to_end(&mut bytes)?;
        }
        // Ends before a character that the window splits, unless nothing would be left.
        let starts_character = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xC0 != 0x80);
        let shorter = (length.saturating_sub(3).max(1)..=length).rev();
        bytes.truncate(
            shorter
                .chain(length..length + 4)
                .find(starts_character)
                .unwrap_or(length),
        );
        Ok(Chunk {
            bytes: bytes.len() as u64,
            text: String::from_utf8_lossy(&bytes).into_owned(),
            file_size,
        })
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
        let (opened, mut entries) = (self.open(*root, path, Purpose::List)?, Vec::new());
        for entry in Dir::from_std_file(opened.file).entries()? {
            if entries.len() == MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has over {MAX_ENTRIES} entries"
                )));
            }
            let entry = entry?;
            // A command that runs beside us may just have removed it.
            if let Ok(metadata) = entry.metadata()
                && !opened.hidden.contains(&entry.file_name().into())
            {
                let name = entry.file_name().to_string_lossy().into_owned();
                entries.push(FolderEntry {
                    name,
                    is_dir: metadata.is_dir(),
                    size: metadata.len(),
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The one way to a host path that a config names. `verb` says what is done there, for the error.
    fn with_grant<T>(
        &mut self,
        verb: &str,
        path: &str,
        writable: bool,
        action: impl FnOnce(&mut Self, &Granted) -> io::Result<T>,
    ) -> Result<Result<T, Refusal>, Failure> {
        if let Err(error) = check_length(path) {
            return Ok(Err(Refusal::Failed(error.to_string())));
        }
        let Some(granted) = self.policy.admit_path(path, writable) else {
            let wanted = if writable { Grant::Write } else { Grant::Read };
            return Ok(Err(Refusal::Ungranted(wanted(path.to_owned()))));
        };
        let what = format!("cannot {verb} {path}");
        let result = self
            .environment
            .require_visible(&granted)
            .and_then(|()| action(self, &granted));
        Ok(for_engine(&what, result)?.map_err(|error| match error {
            FileError::NotFound => Refusal::Missing(format!(
                "{what}: {}",
                io::Error::from_raw_os_error(libc::ENOENT)
            )),
            FileError::Other(cause) => Refusal::Failed(format!("{what}: {cause}")),
        }))
    }
}

impl Perform for OpenRoot {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant(
            "open",
            &self.path,
            self.writable,
            |capabilities, granted| capabilities.open_root(granted, self.writable),
        )
    }

    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant(
            "open",
            &self.path,
            self.writable,
            |capabilities, granted| match capabilities.open_root(granted, false) {
                // A live run would create it.
                Err(error) if self.writable && error.kind() == ErrorKind::NotFound => Ok(WORKSPACE),
                opened => opened,
            },
        )
    }
}

impl Perform for ReadText {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant("read", &self.path, false, |_, granted| {
            let file = environment::open_granted(granted, Purpose::Read)?;
            regular_size(&file)?;
            Ok(text::unix_lines(&text::read(file, MAX_CONFIG_BYTES)?))
        })
    }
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

impl Perform for ReadChunk {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot read a file", capabilities.read(self))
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
