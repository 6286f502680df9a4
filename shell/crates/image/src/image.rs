//! An image that is unpacked and ready to run.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::tree::{Owners, Tree};

pub struct Image {
    pub facts: Facts,
    pub root: PathBuf,
    /// Keeps the cache from being cleared of it.
    pub(crate) _lock: File,
}

/// What a run needs to know of an image, which the cache stores beside its files.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    /// The digest of its config, which names every layer. Docker and Podman call this the image's id.
    pub digest: String,
    pub variables: BTreeMap<String, String>,
    pub workdir: Option<PathBuf>,
    pub account: Account,
    /// Its entry point, which only a Harbor task runs.
    pub entrypoint: Vec<String>,
}

impl Image {
    /// Finds a user. `setting` is what an image's `User` may be.
    pub fn account(&self, setting: &str) -> Result<Account> {
        Account::find(setting, &Tree::new(&self.root, Owners::Ours))
    }
}
