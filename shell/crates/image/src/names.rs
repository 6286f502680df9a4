//! How the store's images are found: by a path, by a name in a registry, or by a task's key.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use nexus_base::{fingerprint, paths, staging};
use nexus_container::confinement;
use nexus_container::protocol::AnyPath;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::draft::FILES_FOLDER;
use crate::image::Image;
use crate::owners;
use crate::store::{NAMES, Store};

#[derive(Clone, Serialize, Deserialize)]
pub enum Name {
    /// A path, with the tag that chose an image there.
    Path(AnyPath, Option<String>),
    Registry(String),
    /// Changes with anything of a task's that goes into its image.
    TaskKey(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub name: Name,
    /// What it is called in a list. Many tasks may have one key.
    pub labels: BTreeSet<String>,
    pub image: Digest,
    pub pulled_as: Option<String>,
    /// Of a path: how its files were when they were read.
    pub fingerprint: Option<String>,
    /// Of a task's key: the folders of cases for which it was prepared.
    pub suites: BTreeSet<PathBuf>,
}

impl Record {
    pub fn new(name: Name, label: String, image: Digest) -> Self {
        Self {
            name,
            labels: [label].into(),
            image,
            pulled_as: None,
            fingerprint: None,
            suites: BTreeSet::new(),
        }
    }
}

fn read(file: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

impl Store {
    pub fn file_of(&self, name: &Name) -> PathBuf {
        let name = fingerprint::<16>(&nexus_contract::json::to_text(name));
        self.path().join(NAMES).join(name)
    }

    pub fn record(&self, name: &Name) -> Option<Record> {
        read(&self.file_of(name))
    }

    /// All of them, by label.
    pub fn records(&self) -> Vec<Record> {
        let files = paths::entries(&self.path().join(NAMES));
        let mut records = Vec::from_iter(files.filter_map(|file| read(&file.path())));
        records.sort_by(|one, other| one.labels.cmp(&other.labels));
        records
    }

    pub fn remember(&self, record: &Record) -> Result<()> {
        staging::replace_json(&self.file_of(&record.name), record)
    }

    pub fn image_of(&self, record: Option<Record>) -> Result<Option<Image>> {
        let Some(Record {
            image, pulled_as, ..
        }) = record
        else {
            return Ok(None);
        };
        let found = Self::facts(&self.image_folder(&image), File::try_lock_shared);
        let Some((facts, lock)) = found else {
            return Ok(None);
        };
        drop(lock.set_modified(SystemTime::now()));
        // It is found now in any case, before a deadline runs.
        let range = confinement::id_range().ok();
        let (mut layers, mut owned_layers) = (Vec::new(), Vec::new());
        for layer in facts.layers.iter().rev() {
            if let (Some(range), true) = (range, layer.has_owners) {
                owned_layers.push(owners::layer(self, &layer.chain, range)?);
            }
            let files = self.layer(&layer.chain).join(FILES_FOLDER);
            layers.push(files.clone());
            owned_layers.push(files);
        }
        Ok(Some(Image {
            facts,
            pulled_as,
            layers,
            owned_layers,
            _lock: lock,
        }))
    }
}
