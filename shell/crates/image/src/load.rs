//! Loads an image: from the cache, or by verifying and unpacking it.

use std::path::Path;

use anyhow::{Context, Result};
use nexus_base::{paths, scratch};
use nexus_container::confinement;

use crate::account::Account;
use crate::cache::Cache;
use crate::digest::{Digest, Hashing};
use crate::image::{Facts, Image};
use crate::manifest::{Contents, ImageConfig};
use crate::source::{Blobs, Source};
use crate::tree::Tree;
use crate::{compression, layer, owners, root_folder};

/// Loads an image. `name` is a path, with `:TAG` after it if that holds several images.
pub fn load(name: &Path, cache: &Cache) -> Result<Image> {
    let mut image = find_or_unpack(name, cache)?;
    // It is found now in any case, before a deadline runs.
    if let Ok(range) = confinement::id_range()
        && image.facts.last_file_id > 0
    {
        image.owned_files = Some(owners::layer(&image.root, range)?);
    }
    Ok(image)
}

fn find_or_unpack(name: &Path, cache: &Cache) -> Result<Image> {
    let (source, store) = (Source::find(name)?, cache.store()?);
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
            let image = store.get_or_make(&entry, |root| unpack(&blobs, contents, root))?;
            (entry, image)
        }
        None => {
            let image = store.get_or_make(&fingerprint, |root| {
                let mut tree = Tree::new(root);
                let digest = root_folder::read_packed(&source.path, |archive| {
                    layer::apply(archive, &mut tree)
                })?;
                finish(tree, root, &digest, ImageConfig::default())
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
    let digest = match source.open(&scratch::temp_folder())? {
        Some(blobs) => Contents::read(&blobs, source.tag.as_deref())?.digest,
        None => {
            root_folder::read_packed(&source.path, |archive| Ok(Hashing::new(archive).finish()?))?
        }
    };
    Ok(Some(digest.to_string()))
}

fn unpack(blobs: &Blobs, contents: Contents, root: &Path) -> Result<Facts> {
    let mut tree = Tree::new(root);
    for (number, layer) in (1..).zip(&contents.layers) {
        let mut apply = || {
            let archive = compression::decoded(blobs.open(&layer.blob.name)?.0)?;
            layer.require(&layer::apply(archive, &mut tree)?)
        };
        apply().with_context(|| format!("layer {number}"))?;
    }
    finish(tree, root, &contents.digest, contents.settings)
}

fn finish(tree: Tree, root: &Path, digest: &Digest, settings: ImageConfig) -> Result<Facts> {
    let account = Account::find(&settings.user.unwrap_or_default(), &tree)?;
    let (labels, owned) = tree.finish()?;
    owners::store_list(root, &owned)?;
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
        workdir: workdir.map(|folder| paths::normalise(&Path::new("/").join(folder))),
        account,
        entrypoint: settings.entrypoint.unwrap_or_default(),
        health_test: settings.healthcheck,
        last_file_id: owned
            .iter()
            .map(|(_, (uid, gid))| *uid.max(gid))
            .max()
            .unwrap_or(0),
        labels,
    })
}
