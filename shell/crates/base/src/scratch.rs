//! Private folders in the temp folder, and the removal of whatever a run leaves in one.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Access, access};

use crate::failure::{Cause, Failure};
use crate::{env, paths, stderr};

const PRIVATE: u32 = 0o700;
/// A folder with a longer path is moved up to the root before it is emptied.
const MAX_PATH_BYTES: usize = 512;
const MAX_RETRIES: usize = 50;
const PAUSE: Duration = Duration::from_millis(10);

/// A private folder that is removed when dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create() -> Result<Self, Failure> {
        create_temporary(&random_id()?).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub fn random_id() -> Result<String, Failure> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|error| Failure::new(Cause::Internal, format!("no randomness: {error}")))?;
    Ok(hex::encode(random))
}

/// The temp folder: `TMPDIR`, else `/tmp`. An empty or read-only image lacks that, but its runtime
/// mounts `/dev/shm`.
pub fn temp_folder() -> PathBuf {
    let usual = std::env::temp_dir();
    if env::variable("TMPDIR").is_some() {
        return paths::resolve(usual);
    }
    let is_writable = |folder: &&Path| access(*folder, Access::WRITE_OK).is_ok();
    let choices = [&usual, Path::new("/dev/shm"), Path::new(".")];
    paths::resolve(choices.into_iter().find(is_writable).unwrap_or(&usual))
}

/// Where a private folder of this id belongs. It fails if none could be made there.
pub fn temporary_path(id: &str) -> Result<PathBuf, Failure> {
    let folder = temp_folder();
    let path = folder.join(format!("nexus-inspect-{id:.16}"));
    access(folder.join("."), Access::WRITE_OK).map_err(|error| {
        let mut failure = uncreatable(&path, &error.into());
        failure.message += "; set TMPDIR to a folder that you can write";
        failure
    })?;
    Ok(path)
}

pub fn create_temporary(id: &str) -> Result<PathBuf, Failure> {
    create_private(temporary_path(id)?)
}

pub fn create_private(path: PathBuf) -> Result<PathBuf, Failure> {
    DirBuilder::new()
        .mode(PRIVATE)
        .create(&path)
        .map_err(|error| uncreatable(&path, &error))?;
    Ok(path)
}

pub fn uncreatable(path: &Path, error: &io::Error) -> Failure {
    let what = format!("cannot create the session at {}", path.display());
    match Failure::check_host(&what, error) {
        Ok(()) => Failure::new(Cause::Internal, format!("{what}: {error}")),
        Err(fault) => fault,
    }
}

/// Removes a folder, if there is one.
pub fn remove(root: &Path) {
    let mut removed = try_remove(root).or_else(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            fs::set_permissions(root, Permissions::from_mode(PRIVATE))
                .and_then(|()| try_remove(root))
        }
        _ => Err(error),
    });
    // Another thread, such as the one that empties the trash, may hold the last descriptors for now.
    for _ in 0..MAX_RETRIES {
        if !matches!(&removed, Err(error) if error.raw_os_error() == Some(libc::EMFILE)) {
            break;
        }
        std::thread::sleep(PAUSE);
        removed = try_remove(root);
    }
    if let Err(error) = removed
        && error.kind() != io::ErrorKind::NotFound
    {
        stderr::warn(format_args!("cannot remove {}: {error}", root.display()));
    }
}

pub fn try_remove(root: &Path) -> io::Result<()> {
    // It stays open across `rmdir`. The disk then frees the folder at the close, and not while
    // `rmdir` holds the lock on the parent, which every other job needs.
    let opened = open(root)?;
    empty(&opened)?;
    fs::remove_dir(root)
}

/// Opens a folder, but not a link to one.
pub fn open(folder: &Path) -> io::Result<Dir> {
    let mut options = File::options();
    options.custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW);
    options.read(true).open(folder).map(Dir::from_std_file)
}

/// Commands leave folders that are read-only, or nested deeper than any stack or path allows. So
/// this is a loop, where `remove_dir_all` recurses.
pub fn empty(root: &Dir) -> io::Result<()> {
    let mut folders = vec![PathBuf::from(".")];
    let mut next = 0;
    while let Some(folder) = folders.get(next).cloned() {
        next += 1;
        for entry in root.read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
            // A listing's kind may be unknown, so only a plain file's is taken on trust.
            let metadata = (!entry.file_type()?.is_file()).then(|| entry.metadata());
            let Some(metadata) = metadata.transpose()?.filter(Metadata::is_dir) else {
                entry.remove_file()?;
                continue;
            };
            let mut inner = folder.join(entry.file_name());
            if metadata.mode() & PRIVATE != PRIVATE {
                root.set_permissions(
                    &inner,
                    cap_std::fs::Permissions::from_std(Permissions::from_mode(PRIVATE)),
                )?;
            }
            if inner.as_os_str().len() > MAX_PATH_BYTES {
                let shallow = PathBuf::from(random_id().map_err(io::Error::other)?);
                root.rename(&inner, root, &shallow)?;
                inner = shallow;
            }
            folders.push(inner);
        }
    }
    folders[1..]
        .iter()
        .rev()
        .try_for_each(|folder| root.remove_dir(folder))
}
