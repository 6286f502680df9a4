//! Suspect files that changed while the tests ran. If a process from before them still ran too, it may
//! have planted those.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nexus_environment::Container;
use nexus_environment::snapshot::{Files, Inventory};
use nexus_image::{Digest, Hashing};

use super::rules::{Brief, Rules};
use crate::snapshot::{Paths, Scene, Snapshot};

/// The limit on a snapshot that serves only to grade a trial again at once.
pub const MAX_BYTES_TO_EXAMINE: u64 = 2 << 30;
const MAX_HASHED_BYTES: u64 = 64 << 20;
/// Tests install into new folders in these, whose names differ from run to run.
const SCRATCH_FOLDERS: [&str; 2] = [".cache", "tmp"];

#[derive(Default)]
pub struct Late {
    digests: BTreeMap<PathBuf, Option<Digest>>,
    /// What they held at the end, unless that could not be packed.
    pub snapshot: Option<Snapshot>,
}

impl Late {
    pub fn find(main: &Container, before: &Inventory, brief: &Brief) -> io::Result<Self> {
        let Some(scene) = Scene::of(main)? else {
            return Ok(Self::default());
        };
        let digests = scene.files.as_root(|| {
            let rules = Rules::new(&scene, brief);
            let is_scratch = |folder: &Path| {
                let mut names = SCRATCH_FOLDERS.iter();
                scene.inventory.is_new(folder)
                    && !before.changes.contains_key(folder)
                    && names.any(|name| folder.iter().any(|it| it == *name))
            };
            let is_suspect = |path: &&PathBuf| {
                !path.parent().is_some_and(is_scratch)
                    && !brief.trusted.covers(path)
                    && (rules.kind_of(path).is_some() || rules.is_forbidden_link(path))
            };
            let late = scene.inventory.changed_since(before).filter(is_suspect);
            BTreeMap::from_iter(late.map(|path| (path.clone(), digest_of(&scene.files, path))))
        })?;
        let snapshot =
            (!digests.is_empty()).then(|| scene.part(digests.keys(), MAX_BYTES_TO_EXAMINE));
        Ok(Self {
            digests,
            snapshot: snapshot.flatten(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.digests.contains_key(path)
    }

    /// Those that are not the tests' own, as a run of them in `untouched` shows.
    pub fn unlike(&self, untouched: Option<&Container>) -> Paths {
        let compare = |scene: Scene| {
            let is_own = |(path, digest): &(&PathBuf, &Option<Digest>)| {
                scene.inventory.now(path).is_some() && digest_of(&scene.files, path) == **digest
            };
            let unlike = || {
                self.digests
                    .iter()
                    .filter(|it| !is_own(it))
                    .map(|it| it.0.clone())
                    .collect()
            };
            scene.files.as_root(unlike).ok()
        };
        let scene = untouched.and_then(|it| Scene::of(it).ok()?);
        scene
            .and_then(compare)
            .unwrap_or_else(|| self.digests.keys().cloned().collect())
    }
}

fn digest_of(files: &Files, path: &Path) -> Option<Digest> {
    match files.read_link(path) {
        Some(target) => Some(Digest::of(target.as_os_str().as_bytes())),
        None => Hashing::new(files.open(path).ok()?.take(MAX_HASHED_BYTES))
            .finish()
            .ok(),
    }
}
