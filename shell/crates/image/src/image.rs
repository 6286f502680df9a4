//! An image that is unpacked and ready to run.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use nexus_container::protocol::{Label, Labels};
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::manifest::HealthTest;
use crate::tree::Tree;

pub struct Image {
    pub facts: Facts,
    /// Its files, which are all this user's.
    pub root: PathBuf,
    /// A layer over those, with the files that root does not own, if this process has a range of ids.
    pub owned_files: Option<PathBuf>,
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
    pub health_test: Option<HealthTest>,
    /// What each container applies to its own copy of the files.
    pub labels: Labels,
    /// The highest id of any file's user or group. Those of folders are among the labels.
    pub last_file_id: u32,
}

impl Image {
    /// Whether a folder in it belongs to a person's account, and not to root or a service.
    pub fn has_homes(&self) -> bool {
        let mut labels = self.facts.labels.iter();
        labels.any(|(_, label)| matches!(label, Label::Owner(1000..65_534, _)))
    }

    /// The highest id of any user or group that owns something in it.
    pub fn last_id(&self) -> u32 {
        let of_folders = self.facts.labels.iter().map(|(_, label)| match label {
            Label::Owner(uid, gid) => *uid.max(gid),
            Label::Mode(_) | Label::Capabilities(_) => 0,
        });
        of_folders.fold(self.facts.last_file_id, u32::max)
    }

    /// Finds a user. `setting` is what an image's `User` may be.
    pub fn account(&self, setting: &str) -> Result<Account> {
        Account::find(setting, &Tree::new(&self.root))
    }
}
