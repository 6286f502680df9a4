//! The unpacked images, which many processes share.
//!
//! An entry is made under another name and renamed when whole. Its lock file is held alone to make
//! or remove it, and shared to use it. A link names the entry that a source was found to hold.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{SLICE, paths, scratch, variable};

use crate::digest::stop_at_a_signal;
use crate::image::{Facts, Image};

const ROOT_FOLDER: &str = "root";
const PREPARED_FOLDER: &str = "prepared";
const FACTS_FILE: &str = "image.json";

#[derive(Clone)]
pub struct Cache(PathBuf);

/// The part of the cache that is one user's. Images hold set-user-id programs, so it is private.
pub struct Store(PathBuf);

#[derive(Default)]
pub struct Cleared {
    pub removed: usize,
    pub in_use: usize,
}

impl Cache {
    pub fn at(folder: Option<PathBuf>) -> Self {
        let usual = || {
            Path::new(&variable("XDG_CACHE_HOME").unwrap_or("~/.cache".to_owned())).join("nexus")
        };
        Self(paths::resolve(folder.unwrap_or_else(usual)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Fails if `~` is still in its path, as it is for a user with no home folder.
    pub fn require_place(&self) -> Result<()> {
        ensure!(
            self.0.iter().all(|part| part != "~"),
            "there is no home folder for the image cache; set HOME or --image-cache"
        );
        Ok(())
    }

    /// Where `eval prepare` leaves the archive of a task's image. Any user may run from it.
    pub fn prepared(&self, key: &str) -> PathBuf {
        self.0.join(PREPARED_FOLDER).join(key).with_extension("tar")
    }

    pub(super) fn store(&self) -> Result<Store> {
        self.open_store(&format!("images-v2-{}", rustix::process::geteuid()))
    }

    fn open_store(&self, name: &str) -> Result<Store> {
        self.require_place()?;
        let store = Store(self.0.join(name));
        let shown = store.0.display();
        let advice = || format!("cannot use {shown} for the image cache; set --image-cache");
        if !store.0.exists() {
            let mut private = DirBuilder::new();
            private.recursive(true).mode(0o700);
            let created = fs::create_dir_all(&self.0).and_then(|()| private.create(&store.0));
            created.with_context(advice)?;
        }
        let folder = store.0.symlink_metadata().with_context(advice)?;
        ensure!(
            folder.is_dir() && folder.uid() == rustix::process::geteuid().as_raw(),
            "{}: it is not this user's own folder",
            advice()
        );
        Ok(store)
    }

    /// Removes this user's images, but for those that a run is using, and the prepared archives.
    pub fn clear(&self) -> Result<Cleared> {
        let mut cleared = Cleared::default();
        scratch::remove(&self.0.join(PREPARED_FOLDER));
        // With those that another release unpacked.
        let uid = rustix::process::geteuid().to_string();
        for entry in paths::entries(&self.0) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("images-v") && name.split('-').nth(2) == Some(&uid) {
                self.open_store(&name)?.clear(&mut cleared)?;
            }
        }
        Ok(cleared)
    }
}

impl Store {
    pub fn path(&self) -> &Path {
        &self.0
    }

    fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.0.join(name).with_extension(extension)
    }

    /// Locks an entry, or gives `None` if another process stands in the way.
    fn lock(
        &self,
        entry: &str,
        take: fn(&File) -> Result<(), TryLockError>,
    ) -> io::Result<Option<File>> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(self.file(entry, "lock"))?;
        match take(&file) {
            Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn get(&self, entry: &str) -> Option<Image> {
        let lock = self.lock(entry, File::try_lock_shared).ok()??;
        let folder = self.0.join(entry);
        let facts = serde_json::from_slice(&fs::read(folder.join(FACTS_FILE)).ok()?).ok()?;
        Some(Image {
            facts,
            root: folder.join(ROOT_FOLDER),
            owned_files: None,
            _lock: lock,
        })
    }

    pub fn recall(&self, fingerprint: &str) -> Option<Image> {
        let target = self.file(fingerprint, "source").read_link().ok()?;
        self.get(target.to_str()?)
    }

    /// Notes which entry a source is. If this fails, the source is only verified again.
    pub fn remember(&self, fingerprint: &str, entry: &str) {
        drop(symlink(entry, self.file(fingerprint, "source")));
    }

    pub fn get_or_make(
        &self,
        entry: &str,
        fill: impl FnOnce(&Path) -> Result<Facts>,
    ) -> Result<Image> {
        let mut fill = Some(fill);
        loop {
            if let Some(image) = self.get(entry) {
                return Ok(image);
            }
            match self.lock(entry, File::try_lock).with_context(|| {
                format!("cannot write to {}; set --image-cache", self.0.display())
            })? {
                Some(_alone) if !self.is_whole(entry) => self.make(
                    entry,
                    fill.take()
                        .context("the cache was cleared meanwhile; try again")?,
                )?,
                Some(_) => {}
                None => std::thread::sleep(SLICE),
            }
            stop_at_a_signal()?;
        }
    }

    fn is_whole(&self, entry: &str) -> bool {
        fs::read(self.0.join(entry).join(FACTS_FILE))
            .is_ok_and(|bytes| serde_json::from_slice::<Facts>(&bytes).is_ok())
    }

    fn make(&self, entry: &str, fill: impl FnOnce(&Path) -> Result<Facts>) -> Result<()> {
        self.remove(entry);
        let partial = self.file(entry, "partial");
        let make = || {
            fs::create_dir_all(partial.join(ROOT_FOLDER))?;
            fs::write(
                partial.join(FACTS_FILE),
                serde_json::to_vec(&fill(&partial.join(ROOT_FOLDER))?)?,
            )?;
            // Or a power cut could leave a whole entry with empty files.
            #[cfg(target_os = "linux")]
            rustix::fs::syncfs(File::open(&partial)?)?;
            Ok(fs::rename(&partial, self.0.join(entry))?)
        };
        make().inspect_err(|_| scratch::remove(&partial))
    }

    /// Says whether there was a whole entry.
    fn remove(&self, entry: &str) -> bool {
        let partial = self.file(entry, "partial");
        scratch::remove(&partial);
        fs::rename(self.0.join(entry), &partial)
            .inspect(|()| scratch::remove(&partial))
            .is_ok()
    }

    fn clear(&self, cleared: &mut Cleared) -> io::Result<()> {
        for path in self
            .0
            .read_dir()?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?
        {
            let entry = path.file_stem().unwrap_or_default().to_string_lossy();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("source") => drop(fs::remove_file(&path)),
                Some("lock") => match self.lock(&entry, File::try_lock)? {
                    Some(_alone) => {
                        cleared.removed += usize::from(self.remove(&entry));
                        fs::remove_file(&path)?;
                    }
                    None => cleared.in_use += 1,
                },
                _ => {}
            }
        }
        Ok(())
    }
}
