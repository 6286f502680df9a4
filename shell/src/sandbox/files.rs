//! Files and folders. Every path is opened beneath an open folder, so no link leads out of it,
//! and only regular files are used, because commands plant pipes.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};

use super::Policy;
use super::grants::Granted;
use crate::text;
use crate::wasm::wit::files::{Chunk, Entry, FileError};
use crate::wasm::wit::grants::{Grant, Refusal};
use crate::wire::MAX_CONFIG_BYTES;

const MAX_ROOTS: usize = 128;
const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;
const WORKSPACE: u32 = 0;

pub struct Root {
    pub path: PathBuf,
    dir: Dir,
    writable: bool,
}

pub struct Files {
    policy: Arc<Policy>,
    /// `None` in an inert sandbox.
    workspace_path: Option<PathBuf>,
    /// Made on first use: many runs never need it.
    workspace: Option<Root>,
    opened: Vec<Root>,
}

impl Files {
    pub fn new(policy: Arc<Policy>, workspace_path: Option<PathBuf>) -> Self {
        Self {
            policy,
            workspace_path,
            workspace: None,
            opened: Vec::new(),
        }
    }

    pub fn root(&mut self, root: u32) -> io::Result<&Root> {
        if let (WORKSPACE, None, Some(path)) = (root, &self.workspace, &self.workspace_path) {
            std::fs::create_dir_all(path)?;
            self.workspace = Some(Root {
                dir: Dir::open_ambient_dir(path, ambient_authority())?,
                path: path.clone(),
                writable: true,
            });
        }
        let found = root
            .checked_sub(1)
            .map_or(self.workspace.as_ref(), |index| {
                self.opened.get(index as usize)
            });
        found.ok_or_else(|| io::Error::other("no such folder is open"))
    }

    fn admit(&self, path: &str, writable: bool) -> Result<Granted, Refusal> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Refusal::Failed(format!(
                "the path is over {MAX_PATH_BYTES} bytes long"
            )));
        }
        let wanted = if writable { Grant::Write } else { Grant::Read };
        self.policy
            .admit_path(path, writable)
            .ok_or_else(|| Refusal::Ungranted(wanted(path.to_owned())))
    }

    pub fn open_root(&mut self, path: &str, writable: bool) -> Result<u32, Refusal> {
        let Granted { grant, rest } = self.admit(path, writable)?;
        if self.opened.len() == MAX_ROOTS {
            return Err(Refusal::Failed(format!(
                "a config may name {MAX_ROOTS} folders at most"
            )));
        }
        let may_write = writable && self.workspace_path.is_some();
        let open = || {
            if may_write {
                std::fs::create_dir_all(&grant)?;
            }
            let (top, rest) = (
                Dir::open_ambient_dir(&grant, ambient_authority())?,
                Path::new(".").join(&rest),
            );
            if may_write {
                top.create_dir_all(&rest)?;
            }
            top.open_dir(rest)
        };
        let dir = match open() {
            // A run would create it, and a review must not.
            Err(error) if writable && !may_write && error.kind() == ErrorKind::NotFound => {
                return Ok(WORKSPACE);
            }
            opened => opened.map_err(|error| refusal("open", path, &error))?,
        };
        self.opened.push(Root {
            path: grant.join(rest),
            dir,
            writable: may_write,
        });
        Ok(self.opened.len() as u32)
    }

    pub fn read_text(&self, path: &str) -> Result<String, Refusal> {
        let Granted { grant, rest } = self.admit(path, false)?;
        // A grant may name the file itself.
        let (folder, name) = match (grant.parent(), grant.file_name()) {
            (Some(parent), Some(name)) if rest.as_os_str().is_empty() => (parent, Path::new(name)),
            _ => (grant.as_path(), rest.as_path()),
        };
        Dir::open_ambient_dir(folder, ambient_authority())
            .and_then(|dir| open_regular(&dir, name, OpenOptions::new().read(true)))
            .and_then(|(file, _)| text::read(file, MAX_CONFIG_BYTES))
            .map(|text| text::unix_lines(&text))
            .map_err(|error| refusal("read", path, &error))
    }

    pub fn read(
        &mut self,
        root: u32,
        path: &str,
        offset: u64,
        length: u64,
    ) -> Result<Chunk, FileError> {
        let (mut file, file_size) = open_regular(
            &self.root(root)?.dir,
            path.as_ref(),
            OpenOptions::new().read(true),
        )?;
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

    pub fn write(&mut self, root: u32, path: &str, content: &str) -> Result<(), FileError> {
        let Root {
            dir,
            writable: true,
            ..
        } = self.root(root)?
        else {
            return Err(FileError::Other("the folder is read-only".to_owned()));
        };
        if let Some(parent) = Path::new(path)
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
        {
            dir.create_dir_all(parent)?;
        }
        let (mut file, _) = open_regular(
            dir,
            path.as_ref(),
            OpenOptions::new().write(true).create(true),
        )?;
        file.set_len(0)?;
        Ok(file.write_all(content.as_bytes())?)
    }

    pub fn entries(&mut self, root: u32, path: &str) -> Result<Vec<Entry>, FileError> {
        let mut entries = Vec::new();
        for entry in self.root(root)?.dir.read_dir(path)? {
            if entries.len() == MAX_ENTRIES {
                return Err(FileError::Other(format!(
                    "it has over {MAX_ENTRIES} entries"
                )));
            }
            let entry = entry?;
            // A command that runs beside us may just have removed it.
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            entries.push(Entry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_dir: metadata.is_dir(),
                size: metadata.len(),
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}

/// The file and its size. Opening does not block, even on a pipe.
fn open_regular(dir: &Dir, path: &Path, options: &mut OpenOptions) -> io::Result<(File, u64)> {
    let file = dir.open_with(
        path,
        options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY),
    )?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(if metadata.is_dir() {
            "it is a directory"
        } else {
            "it is not a regular file"
        }));
    }
    // There, this process would be reading its own keys and memory.
    #[cfg(target_os = "linux")]
    if metadata.len() == 0 && rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
        return Err(io::Error::other("files under /proc are never opened"));
    }
    Ok((file, metadata.len()))
}

fn refusal(verb: &str, path: &str, error: &io::Error) -> Refusal {
    let cause = format!("cannot {verb} {path}: {error}");
    if error.kind() == ErrorKind::NotFound {
        Refusal::Missing(cause)
    } else {
        Refusal::Failed(cause)
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound {
            Self::NotFound
        } else {
            Self::Other(error.to_string())
        }
    }
}
