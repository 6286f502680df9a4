//! One user's layers and images, which many processes share.
//!
//! Each is made in a work folder, and renamed into place when whole. Whoever adds any holds the
//! store's lock shared, and whoever removes any holds it alone. A run holds only its image's lock,
//! and a layer stays as long as an image has it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nexus_base::{SLICE, stderr};

use crate::digest::{Digest, stop_at_a_signal};
use crate::image::Facts;
use crate::tree::Delta;
use crate::work::WorkFolder;

pub const LAYERS: &str = "layers";
pub const IMAGES: &str = "images";
pub const NAMES: &str = "names";
pub const LOCKS: &str = "locks";
pub const WORK: &str = "work";
/// In the order in which they are made.
pub const FOLDERS: [&str; 5] = [LAYERS, IMAGES, NAMES, LOCKS, WORK];
pub const DELTA_FILE: &str = "layer.json";
pub const CONFIG_FILE: &str = "config.json";
/// It is also the image's lock, and its time is that of the last use.
pub const FACTS_FILE: &str = "image.json";

pub struct Store(PathBuf);

type TryLock = fn(&File) -> Result<(), TryLockError>;

impl Store {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn layer(&self, chain: &Digest) -> PathBuf {
        self.0.join(LAYERS).join(chain.hex())
    }

    pub fn image_folder(&self, digest: &Digest) -> PathBuf {
        self.0.join(IMAGES).join(digest.hex())
    }

    fn unwritable(&self) -> String {
        format!("cannot write to {}; set --image-cache", self.0.display())
    }

    pub fn work_folder(&self) -> Result<WorkFolder> {
        WorkFolder::create(&self.0.join(WORK)).with_context(|| self.unwritable())
    }

    /// While this is held, nothing is removed.
    pub fn lock_to_add(&self) -> Result<File> {
        self.await_lock(&self.0.join("lock"), File::try_lock_shared)
    }

    pub fn lock_to_remove(&self) -> Result<File> {
        let path = self.0.join("lock");
        if File::open(&path).is_ok_and(|file| file.try_lock().is_err()) {
            stderr::say("waiting for another command to finish adding images");
        }
        self.await_lock(&path, File::try_lock)
    }

    /// While this is held, nobody else makes what has this name.
    pub fn lock_to_make(&self, name: &[u8]) -> Result<File> {
        let path = self.0.join(LOCKS).join(Digest::of(name).hex());
        self.await_lock(&path, File::try_lock)
    }

    fn await_lock(&self, path: &Path, take: TryLock) -> Result<File> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path);
        let file = file.with_context(|| self.unwritable())?;
        loop {
            match take(&file) {
                Err(TryLockError::WouldBlock) => std::thread::sleep(SLICE),
                taken => return Ok(taken.map(|()| file)?),
            }
            stop_at_a_signal()?;
        }
    }

    /// Has `fill` fill a folder that then gets this path, unless there is one.
    pub fn make_once(&self, path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if path.exists() {
            return Ok(());
        }
        let _alone = self.lock_to_make(path.as_os_str().as_bytes())?;
        if path.exists() {
            return Ok(());
        }
        self.make(|folder| fill(folder).map(|()| path.to_owned()))
    }

    /// `fill` says which path the folder is to get. One that is there already stays.
    pub fn make(&self, fill: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
        let work = self.work_folder()?;
        let folder = work.path().join("new");
        fs::create_dir(&folder)?;
        let path = fill(&folder)?;
        // Or a power cut could leave it in place with empty files.
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(File::open(&folder)?)?;
        match fs::rename(folder, &path) {
            Err(_) if path.exists() => Ok(()),
            renamed => Ok(renamed?),
        }
    }

    pub fn delta(&self, chain: &Digest) -> Result<Delta> {
        let path = self.layer(chain).join(DELTA_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("{} is damaged; run `nexus cache clear`", path.display()))
    }

    /// An image's facts, with its lock. `None` if it is not there, or another process stands in the way.
    pub fn facts(folder: &Path, take: TryLock) -> Option<(Facts, File)> {
        let mut options = File::options();
        let lock = options.read(true).write(true).open(folder.join(FACTS_FILE));
        let lock = lock.ok().filter(|it| take(it).is_ok())?;
        let facts = serde_json::from_str(&io::read_to_string(&lock).ok()?).ok()?;
        (lock.metadata().ok()?.nlink() > 0).then_some((facts, lock))
    }
}
