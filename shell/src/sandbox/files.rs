//! Files and folders. Every path is opened beneath an open folder, so no link leads out of it,
//! and only regular files are used, because commands plant pipes.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};

use super::grants::Granted;
use super::{Capabilities, Perform, Policy};
use crate::effects::files::{
    Chunk, FileError, FolderEntry, ListFolder, OpenRoot, ReadChunk, ReadText, RootId, WORKSPACE,
    WriteFile,
};
use crate::effects::grants::{Grant, Refusal};
use crate::failure::Failure;
use crate::text;
use crate::wire::MAX_CONFIG_BYTES;

const MAX_ROOTS: usize = 128;
const MAX_CHUNK_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;

struct Root {
    path: PathBuf,
    dir: Dir,
    writable: bool,
}

#[derive(Default)]
pub struct Files {
    /// Where the workspace is to be made on first use. Many runs never need it.
    unmade_workspace: Option<PathBuf>,
    workspace: Option<Root>,
    opened: Vec<Root>,
}

impl Files {
    pub fn with_workspace(path: PathBuf) -> Self {
        Self {
            unmade_workspace: Some(path),
            ..Self::default()
        }
    }

    pub fn path_of(&mut self, root: RootId) -> io::Result<PathBuf> {
        self.root(root).map(|root| root.path.clone())
    }

    fn root(&mut self, root: RootId) -> io::Result<&Root> {
        if root == WORKSPACE
            && let Some(path) = &self.unmade_workspace
        {
            std::fs::create_dir_all(path)?;
            let dir = Dir::open_ambient_dir(path, ambient_authority())?;
            self.workspace = self.unmade_workspace.take().map(|path| Root {
                path,
                dir,
                writable: true,
            });
        }
        let found = match root {
            WORKSPACE => self.workspace.as_ref(),
            opened => self.opened.get(opened as usize - 1),
        };
        found.ok_or_else(|| io::Error::other("no such folder is open"))
    }

    /// A writable one is created if it is missing.
    fn open_root(
        &mut self,
        Granted { grant, rest }: Granted,
        writable: bool,
    ) -> io::Result<RootId> {
        if self.opened.len() == MAX_ROOTS {
            return Err(io::Error::other(format!(
                "a config may name {MAX_ROOTS} folders at most"
            )));
        }
        if writable {
            std::fs::create_dir_all(&grant)?;
        }
        let (top, inner) = (
            Dir::open_ambient_dir(&grant, ambient_authority())?,
            Path::new(".").join(&rest),
        );
        if writable {
            top.create_dir_all(&inner)?;
        }
        self.opened.push(Root {
            dir: top.open_dir(inner)?,
            path: grant.join(rest),
            writable,
        });
        Ok(self.opened.len() as RootId)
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

    fn write(
        &mut self,
        WriteFile {
            root,
            path,
            content,
            ..
        }: &WriteFile,
    ) -> io::Result<()> {
        let Root {
            dir,
            writable: true,
            ..
        } = self.root(*root)?
        else {
            return Err(io::Error::other("the folder is read-only"));
        };
        // Creating the folders recurses once for each.
        check_length(path)?;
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
        file.write_all(content.as_bytes())
    }

    fn list(&mut self, ListFolder { root, path }: &ListFolder) -> io::Result<Vec<FolderEntry>> {
        let mut entries = Vec::new();
        for entry in self.root(*root)?.dir.read_dir(path)? {
            if entries.len() == MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has over {MAX_ENTRIES} entries"
                )));
            }
            let entry = entry?;
            // A command that runs beside us may just have removed it.
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            entries.push(FolderEntry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_dir: metadata.is_dir(),
                size: metadata.len(),
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}

impl Perform for OpenRoot {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let Capabilities { policy, files, .. } = capabilities;
        with_grant(policy, "open", &self.path, self.writable, |granted| {
            files.open_root(granted, self.writable)
        })
    }

    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let Capabilities { policy, files, .. } = capabilities;
        with_grant(
            policy,
            "open",
            &self.path,
            self.writable,
            |granted| match files.open_root(granted, false) {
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
        with_grant(
            &capabilities.policy,
            "read",
            &self.path,
            false,
            |Granted { grant, rest }| {
                // A grant may name the file itself.
                let (folder, name) = match (grant.parent(), grant.file_name()) {
                    (Some(parent), Some(name)) if rest.as_os_str().is_empty() => {
                        (parent, Path::new(name))
                    }
                    _ => (grant.as_path(), rest.as_path()),
                };
                let dir = Dir::open_ambient_dir(folder, ambient_authority())?;
                let (file, _) = open_regular(&dir, name, OpenOptions::new().read(true))?;
                Ok(text::unix_lines(&text::read(file, MAX_CONFIG_BYTES)?))
            },
        )
    }
}

impl Perform for ReadChunk {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot read a file", capabilities.files.read(self))
    }
}

impl Perform for WriteFile {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot write a file", capabilities.files.write(self))
    }
}

impl Perform for ListFolder {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot list a folder", capabilities.files.list(self))
    }
}

/// The one way to a host path. `verb` says what is done there, for the error.
fn with_grant<T>(
    policy: &Policy,
    verb: &str,
    path: &str,
    writable: bool,
    action: impl FnOnce(Granted) -> io::Result<T>,
) -> Result<Result<T, Refusal>, Failure> {
    if let Err(error) = check_length(path) {
        return Ok(Err(Refusal::Failed(error.to_string())));
    }
    let Some(granted) = policy.admit_path(path, writable) else {
        let wanted = if writable { Grant::Write } else { Grant::Read };
        return Ok(Err(Refusal::Ungranted(wanted(path.to_owned()))));
    };
    let what = format!("cannot {verb} {path}");
    Ok(
        for_engine(&what, action(granted))?.map_err(|error| match error {
            FileError::NotFound => Refusal::Missing(format!(
                "{what}: {}",
                io::Error::from_raw_os_error(libc::ENOENT)
            )),
            FileError::Other(cause) => Refusal::Failed(format!("{what}: {cause}")),
        }),
    )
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
