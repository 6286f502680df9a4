//! An image that is unpacked and ready to run.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nexus_base::paths;
use nexus_container::protocol::{Label, Labels};
use serde::{Deserialize, Serialize};

use crate::account::{Account, Accounts};
use crate::config::{HealthTest, ImageConfig};
use crate::digest::Digest;
use crate::tree::Tree;

pub struct Image {
    pub facts: Facts,
    /// The name and the digest under which a registry has it, if it was pulled.
    pub pulled_as: Option<String>,
    /// Its layers, the topmost first. Their files are all this user's.
    pub layers: Vec<PathBuf>,
    /// Those with the thin layers that give files their owners, if this process has a range of ids.
    pub owned_layers: Vec<PathBuf>,
    /// Keeps it from being pruned.
    pub(crate) _lock: File,
}

/// What a run needs to know of an image.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    /// The digest of its config, which names every layer. Docker and Podman call this the image's id.
    pub digest: Digest,
    pub variables: BTreeMap<String, String>,
    pub workdir: Option<PathBuf>,
    pub account: Account,
    pub accounts: Accounts,
    /// Only a Harbor task runs its entry point, and only a service its command.
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub exposes_ports: bool,
    pub health_test: Option<HealthTest>,
    pub has_apt: bool,
    /// What each container applies to its own copy of the files.
    pub labels: Labels,
    /// The highest id of any user or group that owns something in it.
    pub last_id: u32,
    /// The lowest first.
    pub(crate) layers: Vec<StoredLayer>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredLayer {
    /// The digest of its tar archive.
    pub digest: Digest,
    pub chain: Digest,
    /// The size of its files.
    pub bytes: u64,
    /// Whether any of them is not root's.
    pub has_owners: bool,
}

impl Facts {
    pub(crate) fn new(
        digest: Digest,
        settings: ImageConfig,
        tree: &Tree,
        layers: Vec<StoredLayer>,
    ) -> Result<Self> {
        let accounts = Accounts::of(tree);
        let variables = settings.env.iter().flatten();
        let variables = variables.filter_map(|variable| variable.split_once('='));
        let workdir = settings.working_dir.filter(|folder| !folder.is_empty());
        let mut ports = settings.exposed_ports.iter().flat_map(BTreeMap::keys);
        let owners = tree.nodes.values().map(|node| node.attributes);
        Ok(Self {
            digest,
            variables: variables
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            workdir: workdir.map(|folder| paths::normalise(&Path::new("/").join(folder))),
            account: accounts.find(&settings.user.unwrap_or_default())?,
            accounts,
            entrypoint: settings.entrypoint.unwrap_or_default(),
            command: settings.cmd.unwrap_or_default(),
            exposes_ports: ports.any(|port| !port.ends_with("/udp")),
            health_test: settings.healthcheck,
            has_apt: tree.nodes.contains_key(Path::new("etc/apt")),
            labels: tree.labels(),
            last_id: owners.map(|it| it.uid.max(it.gid)).max().unwrap_or(0),
            layers,
        })
    }
}

impl Image {
    /// Whether a folder in it belongs to a person's account, and not to root or a service.
    pub fn has_homes(&self) -> bool {
        let mut labels = self.facts.labels.iter();
        labels.any(|(_, label)| matches!(label, Label::Owner(1000..65_534, _)))
    }
}
