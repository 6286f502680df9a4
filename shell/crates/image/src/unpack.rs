//! Adds an image to the store. A layer that the store has is neither read nor verified again.
//! The caller holds the lock to add.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::blob::{Blob, Blobs};
use crate::config::{Contents, ImageConfig};
use crate::digest::Digest;
use crate::draft::FILES_FOLDER;
use crate::image::{Facts, StoredLayer};
use crate::store::{CONFIG_FILE, DELTA_FILE, FACTS_FILE, Store};
use crate::tree::Tree;
use crate::{compression, layer, root_folder};

/// The chain id of each layer, from their digests.
pub fn chains<'a>(digests: impl IntoIterator<Item = &'a Digest>) -> Vec<Digest> {
    let mut chains = Vec::new();
    for digest in digests {
        chains.push(digest.on(chains.last()));
    }
    chains
}

/// Gives the image's digest.
pub fn image(store: &Store, blobs: &dyn Blobs, contents: Contents) -> Result<Digest> {
    let Contents {
        digest,
        config,
        settings,
        layers,
    } = contents;
    store.make_once(&store.image_folder(&digest), |folder| {
        let chains = chains(layers.iter().map(|(_, digest)| digest));
        let layers = || layers.iter().zip(&chains);
        let missing = layers().filter(|(_, chain)| !store.layer(chain).exists());
        blobs.expect(&Vec::from_iter(missing.map(|((blob, _), _)| blob)));
        let (mut tree, mut stored) = (Tree::default(), Vec::new());
        for (number, ((blob, digest), chain)) in (1..).zip(layers()) {
            let fill = |folder: &Path| unpack_blob(blobs, blob, digest, &mut tree, folder);
            let made = store.make_once(&store.layer(chain), fill);
            made.with_context(|| format!("layer {number}"))?;
            stored.push(stack(store, &mut tree, digest, chain)?);
        }
        fs::write(folder.join(CONFIG_FILE), config)?;
        write_facts(
            folder,
            &Facts::new(digest.clone(), settings, &tree, stored)?,
        )
    })?;
    Ok(digest)
}

/// A root folder is an image of one layer, whose digest is the image's too.
pub fn root_folder(store: &Store, root: &Path) -> Result<Digest> {
    let (mut tree, mut found) = (Tree::default(), None);
    store.make(|folder| {
        let digest = root_folder::read_packed(root, |it| unpack_into(folder, it, &mut tree))?;
        Ok(store.layer(&found.insert(digest).on(None)))
    })?;
    let digest = found.context("it was not unpacked")?;
    store.make_once(&store.image_folder(&digest), |folder| {
        let layers = vec![stack(store, &mut tree, &digest, &digest.on(None))?];
        let facts = Facts::new(digest.clone(), ImageConfig::default(), &tree, layers)?;
        write_facts(folder, &facts)
    })?;
    Ok(digest)
}

fn unpack_blob(
    blobs: &dyn Blobs,
    blob: &Blob,
    digest: &Digest,
    tree: &mut Tree,
    folder: &Path,
) -> Result<()> {
    let found = blob.read(blobs, |source| {
        unpack_into(folder, compression::decoded(source)?, tree)
    })?;
    ensure!(
        found == *digest,
        "its contents have the digest {found}, and the config says {digest}; get the image again"
    );
    Ok(())
}

fn unpack_into(folder: &Path, archive: impl std::io::Read, tree: &mut Tree) -> Result<Digest> {
    let (digest, delta) = layer::unpack(archive, tree, folder)?;
    fs::write(folder.join(DELTA_FILE), serde_json::to_vec(&delta)?)?;
    Ok(digest)
}

fn stack(store: &Store, tree: &mut Tree, digest: &Digest, chain: &Digest) -> Result<StoredLayer> {
    let delta = store.delta(chain)?;
    let mut nodes = delta.nodes.iter();
    let layer = StoredLayer {
        digest: digest.clone(),
        chain: chain.clone(),
        bytes: delta.bytes,
        has_owners: nodes.any(|(_, node)| node.other_file_owner().is_some()),
    };
    tree.add_layer(store.layer(chain).join(FILES_FOLDER), delta);
    Ok(layer)
}

fn write_facts(folder: &Path, facts: &Facts) -> Result<()> {
    let bytes = serde_json::to_vec(facts)?;
    Ok(fs::write(folder.join(FACTS_FILE), bytes)?)
}
