//! Where the cache lies. It holds one store for each user, since images have set-user-id programs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{Failure, paths, variable};
use rustix::process::geteuid;

use crate::store::{self, Store};
use crate::work::WorkFolder;

const STORE_VERSION: &str = "v3";

#[derive(Clone)]
pub struct Cache(PathBuf);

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

    /// This user's part of it, which is made if it is missing.
    pub fn own_folder(&self) -> Result<PathBuf> {
        self.store().map(|store| store.path().to_owned())
    }

    /// A new private folder on the cache's disk.
    pub fn work_folder(&self) -> Result<WorkFolder, Failure> {
        self.store()
            .and_then(|store| store.work_folder())
            .map_err(|error| {
                let cause = io::Error::other(format!("{error:#}"));
                Failure::host_fault("cannot make a folder for what a run writes", &cause)
            })
    }

    fn store_path(&self) -> PathBuf {
        self.0.join(format!("images-{STORE_VERSION}-{}", geteuid()))
    }

    /// This user's store, unless it has yet to be made.
    pub(crate) fn existing_store(&self) -> Result<Option<Store>> {
        self.store_path().exists().then(|| self.store()).transpose()
    }

    pub(crate) fn store(&self) -> Result<Store> {
        // It stays in the path of a user with no home folder.
        ensure!(
            self.0.iter().all(|part| part != "~"),
            "there is no home folder for the image cache; set HOME or --image-cache"
        );
        let path = self.store_path();
        let advice = || {
            let shown = path.display();
            format!("cannot use {shown} for the image cache; set --image-cache")
        };
        if !path.join(store::WORK).exists() {
            let mut private = DirBuilder::new();
            private.recursive(true).mode(0o700);
            let mut parts = store::FOLDERS.iter().map(|name| path.join(name));
            fs::create_dir_all(&self.0)
                .and_then(|()| parts.try_for_each(|part| private.create(part)))
                .with_context(advice)?;
        }
        let folder = path.symlink_metadata().with_context(advice)?;
        ensure!(
            folder.is_dir() && folder.uid() == geteuid().as_raw(),
            "{}: it is not this user's own folder",
            advice()
        );
        Ok(Store::at(path))
    }

    /// This user's stores of other releases.
    pub(crate) fn other_stores(&self) -> impl Iterator<Item = PathBuf> {
        let uid = geteuid().to_string();
        let is_other = move |name: &str| match name.split('-').collect::<Vec<_>>()[..] {
            ["images", version, owner, ..] => version != STORE_VERSION && owner == uid,
            _ => false,
        };
        paths::entries(&self.0)
            .filter(move |entry| entry.file_name().to_str().is_some_and(&is_other))
            .map(|entry| entry.path())
    }

    /// Where release 35ec922 left an archive for each task's image, named by its key.
    pub(crate) fn released_archives(&self) -> PathBuf {
        self.0.join("prepared")
    }
}
