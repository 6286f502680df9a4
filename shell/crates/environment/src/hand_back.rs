//! Gives the operator what a container's other users left in the write grants. An ordinary user
//! could not even remove it otherwise.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nexus_base::stderr;
use nexus_container::confinement;
use nexus_container::protocol::IdRange;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::process::{getegid, geteuid};

/// It acts when it is dropped, which must be after the container has ended.
pub struct HandBack {
    grants: Vec<PathBuf>,
    range: IdRange,
    /// Older files in the range are another program's, such as Podman's.
    since: i64,
}

impl HandBack {
    pub fn new(grants: Vec<PathBuf>, range: IdRange) -> Self {
        // A file system's clock is coarser than ours.
        const SLACK_SECONDS: i64 = 2;
        let since = jiff::Timestamp::now().as_second() - SLACK_SECONDS;
        Self {
            grants,
            range,
            since,
        }
    }

    /// Gives the entry back if it is due, and opens it if it is a folder.
    fn visit(&self, parent: impl std::os::fd::AsFd, name: &std::ffi::CStr) -> io::Result<OwnedFd> {
        let found = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if self.range.holds(found.st_uid, found.st_gid) && found.st_ctime >= self.since {
            fs::chownat(
                &parent,
                name,
                Some(geteuid()),
                Some(getegid()),
                AtFlags::SYMLINK_NOFOLLOW,
            )?;
        }
        if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(parent, name, flags, Mode::empty())?)
    }

    /// It holds one folder open, and climbs back by `..`, so no depth is too great.
    fn walk(&self, grant: &Path) -> io::Result<()> {
        let Ok(mut folder) = self.visit(CWD, &CString::new(grant.as_os_str().as_encoded_bytes())?)
        else {
            return Ok(());
        };
        let mut levels = vec![level_of(&folder)?];
        while let Some((_, names)) = levels.last_mut() {
            if let Some(name) = names.pop() {
                if let Ok(inner) = self.visit(&folder, &name) {
                    levels.push(level_of(&inner)?);
                    folder = inner;
                }
                continue;
            }
            levels.pop();
            if let Some((parent, _)) = levels.last() {
                folder = fs::openat(&folder, c"..", OFlags::CLOEXEC, Mode::empty())?;
                let found = fs::fstat(&folder)?;
                if (found.st_dev, found.st_ino) != (parent.st_dev, parent.st_ino) {
                    return Err(io::Error::other("a folder in it was moved meanwhile"));
                }
            }
        }
        Ok(())
    }
}

/// A folder, and the names in it.
fn level_of(folder: &OwnedFd) -> io::Result<(Stat, Vec<CString>)> {
    let entries = fs::Dir::new(folder.try_clone()?)?.flatten();
    let names = entries.map(|entry| entry.file_name().to_owned());
    let names = names.filter(|name| !matches!(name.to_bytes(), b"." | b".."));
    Ok((fs::fstat(folder)?, names.collect()))
}

impl Drop for HandBack {
    fn drop(&mut self) {
        for grant in &self.grants {
            if let Err(error) = confinement::as_owner_of_range(|| self.walk(grant)).flatten() {
                let grant = grant.display();
                stderr::warn(format_args!(
                    "other users of the image may still own files in {grant}: {error}"
                ));
            }
        }
    }
}
