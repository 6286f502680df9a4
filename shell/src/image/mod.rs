//! Images: read from where the operator names them, verified, and unpacked once into a cache.
//! Nothing in one is trusted.

mod account;
mod cache;
mod compression;
mod digest;
mod folder;
mod layer;
mod manifest;
mod source;
mod tree;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::account::Account;
pub use self::cache::{Cache, Cleared};
use self::digest::{Digest, Hashing};
use self::manifest::{Contents, Settings};
use self::source::{Blobs, Source};
use self::tree::Tree;
use crate::deadline::Deadline;

/// How many user and group ids an image may have, where it can have more than one.
pub const ID_COUNT: u32 = 65_536;
/// Far above the ids that systems give to users and to containers.
const FIRST_SHIFTED_ID: u32 = 0x7000_0000;

/// Whose the unpacked files are.
#[derive(Clone, Copy, PartialEq)]
pub enum Owners {
    /// All are this user's.
    Ours,
    /// Each keeps its owner, under an id that nobody on the host has.
    Shifted,
}

impl Owners {
    pub fn on_host(id: u32) -> u32 {
        if id == 0 { 0 } else { FIRST_SHIFTED_ID + id }
    }
}

pub struct Image {
    pub facts: Facts,
    pub root: PathBuf,
    /// Keeps the cache from being cleared of it.
    _lock: File,
}

/// What a run needs to know of an image, which the cache stores beside its files.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    /// Of its config, which names every layer. Docker and Podman call this the image's id.
    pub digest: String,
    pub variables: BTreeMap<String, String>,
    pub workdir: Option<PathBuf>,
    pub account: Account,
    /// Only a Harbor task runs it.
    pub entrypoint: Vec<String>,
}

impl Image {
    /// `setting` is what an image's `User` may be.
    pub fn account(&self, setting: &str) -> Result<Account> {
        Account::find(setting, &Tree::new(&self.root, Owners::Ours))
    }
}

/// `name` is a path, with `:TAG` after it if that holds several images.
pub fn load(name: &Path, cache: &Cache, owners: Owners) -> Result<Image> {
    let (source, store) = (Source::find(name)?, cache.for_owners(owners)?);
    let fingerprint = source.fingerprint()?;
    if let Some(image) = store.recall(&fingerprint) {
        return Ok(image);
    }
    let (entry, image) = match source.open(store.path())? {
        Some(blobs) => {
            let contents = Contents::read(&blobs, source.tag.as_deref())?;
            for (number, layer) in (1..).zip(&contents.layers) {
                layer
                    .verify(&blobs)
                    .with_context(|| format!("layer {number}"))?;
            }
            let entry = contents.digest.hex().to_owned();
            let image = store.get_or_make(&entry, |root| {
                unpack(&blobs, contents, Tree::new(root, owners))
            })?;
            (entry, image)
        }
        None => {
            let image = store.get_or_make(&fingerprint, |root| {
                let mut tree = Tree::new(root, owners);
                let digest =
                    folder::read_packed(&source.path, |archive| layer::apply(archive, &mut tree))?;
                finish(tree, &digest, Settings::default())
            })?;
            (fingerprint.clone(), image)
        }
    };
    store.remember(&fingerprint, &entry);
    Ok(image)
}

/// The digest that `load` would give the image, found without the cache. `None` if it is not there.
pub fn identify(name: &Path) -> Result<Option<String>> {
    let Ok(source) = Source::find(name) else {
        return Ok(None);
    };
    let digest = match source.open(&crate::scratch::temp_folder())? {
        Some(blobs) => Contents::read(&blobs, source.tag.as_deref())?.digest,
        None => folder::read_packed(&source.path, |archive| Ok(Hashing::new(archive).finish()?))?,
    };
    Ok(Some(digest.to_string()))
}

fn unpack(blobs: &Blobs, contents: Contents, mut tree: Tree) -> Result<Facts> {
    for (number, layer) in (1..).zip(&contents.layers) {
        let mut apply = || {
            let archive = compression::decoded(blobs.open(&layer.blob.name)?.0)?;
            layer.require(&layer::apply(archive, &mut tree)?)
        };
        apply().with_context(|| format!("layer {number}"))?;
    }
    finish(tree, &contents.digest, contents.settings)
}

fn finish(tree: Tree, digest: &Digest, settings: Settings) -> Result<Facts> {
    let account = Account::find(&settings.user.unwrap_or_default(), &tree)?;
    tree.finish()?;
    let variables = settings
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.split_once('='));
    let workdir = settings.working_dir.filter(|folder| !folder.is_empty());
    Ok(Facts {
        digest: digest.to_string(),
        variables: variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect(),
        workdir: workdir.map(|folder| crate::paths::normalise(&Path::new("/").join(folder))),
        account,
        entrypoint: settings.entrypoint.unwrap_or_default(),
    })
}

fn stop_at_a_signal() -> std::io::Result<()> {
    Ok(Deadline::after(Duration::MAX).check()?)
}
