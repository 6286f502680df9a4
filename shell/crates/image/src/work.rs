//! Folders for unfinished work in the cache: a layer that is being unpacked, a builder's archive,
//! or what a trial writes. Each is locked while it is in use, so one that is not is trash.
//!
//! To delete many files takes long, so a thread does that. What a kill or an exit leaves, the next
//! process that needs such a folder deletes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};

use nexus_base::{Deadline, lock, paths, scratch};
use nexus_container::confinement;

const LOCK_FILE: &str = "lock";

/// The folders that wait to be deleted, the one in hand included.
static TRASH: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static EMPTIED: Condvar = Condvar::new();

/// Dropping it sends it to the trash.
pub struct WorkFolder {
    path: PathBuf,
    lock: Option<File>,
}

impl WorkFolder {
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        if lock(&SWEPT).insert(parent.to_owned()) {
            sweep(parent);
        }
        loop {
            let path = parent.join(format!("{:.16}", scratch::random_id()?));
            fs::create_dir(&path)?;
            // Another process's sweep may have got there first.
            if let lock @ Some(_) = claim(&path)? {
                return Ok(Self { path, lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        self.lock = None;
        discard(self.path.clone());
    }
}

/// `None` if it is in use, or gone.
fn claim(folder: &Path) -> io::Result<Option<File>> {
    let file = match File::create(folder.join(LOCK_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock() {
        Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn sweep(parent: &Path) {
    paths::entries(parent).for_each(|entry| discard(entry.path()));
}

fn discard(folder: PathBuf) {
    let mut trash = lock(&TRASH);
    trash.push(folder);
    if trash.len() == 1 && std::thread::Builder::new().spawn(empty_trash).is_err() {
        trash.clear();
    }
}

fn empty_trash() {
    let mut trash = lock(&TRASH);
    while let Some(folder) = trash.first().cloned() {
        drop(trash);
        if let Ok(Some(_alone)) = claim(&folder) {
            // An image's other users leave files that only their root can remove.
            let remove = || scratch::try_remove(&folder);
            if let Err(error) = remove().or_else(|_| confinement::as_owner_of_range(remove)?) {
                tracing::debug!("cannot remove {}: {error}", folder.display());
            }
        }
        trash = lock(&TRASH);
        trash.swap_remove(0);
    }
    EMPTIED.notify_all();
}

/// Waits for this process's trash to be deleted, until the deadline at most.
pub fn await_trash(deadline: Deadline) {
    while let Ok(slice) = deadline.next_slice() {
        let waited = EMPTIED.wait_timeout_while(lock(&TRASH), slice, |trash| !trash.is_empty());
        if !waited.is_ok_and(|(_, wait)| wait.timed_out()) {
            return;
        }
    }
}
