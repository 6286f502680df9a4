//! Loads an image for a run: from the store, or by unpacking a path. It fetches nothing.

use std::path::Path;

use anyhow::{Context, Result};
use nexus_base::scratch;
use nexus_container::protocol::AnyPath;

use crate::cache::Cache;
use crate::digest::{Digest, Hashing};
use crate::image::Image;
use crate::names::{Name, Record};
use crate::registry::Reference;
use crate::source::Source;
use crate::store::Store;
use crate::{manifest, root_folder, unpack};

pub const VANISHED: &str = "it is damaged in the image cache; run `nexus cache clear`";

/// Loads what `--image` names: a path, or an image that `nexus cache pull` has fetched.
pub fn load(name: &Path, cache: &Cache) -> Result<Image> {
    let store = cache.store()?;
    let source = match store.image_of(pulled(name, &store))? {
        Some(image) => return Ok(image),
        None => Source::find(name).with_context(|| {
            format!(
                "there is no such file or folder, and a run pulls nothing. If a registry has it, run `nexus cache pull {}` first; or give what `docker save` writes",
                name.display()
            )
        })?,
    };
    let key = Name::Path(AnyPath(source.path.clone()), source.tag.clone());
    let fingerprint = Some(source.fingerprint()?);
    let recall = || {
        store.image_of(
            store
                .record(&key)
                .filter(|it| it.fingerprint == fingerprint),
        )
    };
    if let Some(image) = recall()? {
        return Ok(image);
    }
    let _adding = store.lock_to_add()?;
    let _alone = store.lock_to_make(source.path.as_os_str().as_encoded_bytes())?;
    if let Some(image) = recall()? {
        return Ok(image);
    }
    let tag = source.tag.iter().map(|tag| format!(":{tag}"));
    let label = source.path.display().to_string() + &String::from_iter(tag);
    let record = Record {
        fingerprint,
        ..Record::new(key, label, add_source(&store, &source)?)
    };
    store.remember(&record)?;
    store.image_of(Some(record))?.context(VANISHED)
}

/// A path of just that name comes first, and a path with a tag last.
fn pulled(name: &Path, store: &Store) -> Option<Record> {
    if name.exists() {
        return None;
    }
    let reference: Reference = name.to_str()?.parse().ok()?;
    store.record(&Name::Registry(reference.to_string()))
}

/// Unpacks the image at a path. The caller holds the lock to add.
pub(crate) fn add_source(store: &Store, source: &Source) -> Result<Digest> {
    let Some(layout) = source.open(store.path())? else {
        return unpack::root_folder(store, &source.path);
    };
    let contents = manifest::in_layout(&layout, source.tag.as_deref())?;
    unpack::image(store, &layout, contents)
}

/// The digest that [`load`] would give the image, found without unpacking. `None` if it is not at hand.
pub fn identify(name: &Path, cache: &Cache) -> Result<Option<String>> {
    let store = cache.existing_store().unwrap_or_default();
    if let Some(record) = store.and_then(|store| pulled(name, &store)) {
        return Ok(Some(record.image.to_string()));
    }
    let Some(source) = Source::find(name) else {
        return Ok(None);
    };
    let digest = match source.open(&scratch::temp_folder())? {
        Some(layout) => manifest::in_layout(&layout, source.tag.as_deref())?.digest,
        None => {
            root_folder::read_packed(&source.path, |archive| Ok(Hashing::new(archive).finish()?))?
        }
    };
    Ok(Some(digest.to_string()))
}

/// Notes that a task in this folder of cases has the key, so that pruning follows a folder that has moved.
pub fn note_suite(key: &str, suite: &Path, cache: &Cache) -> Result<()> {
    let (store, name) = (cache.store()?, Name::TaskKey(key.to_owned()));
    // One that was imported belongs to no folder, and so stays.
    let is_new = |it: &Record| !it.suites.is_empty() && !it.suites.contains(suite);
    if store.record(&name).is_some_and(|it| is_new(&it)) {
        let _adding = store.lock_to_add()?;
        if let Some(mut record) = store.record(&name) {
            record.suites.insert(suite.to_owned());
            store.remember(&record)?;
        }
    }
    Ok(())
}

/// The image that was prepared under a task's key, if one was.
pub fn prepared(key: &str, cache: &Cache) -> Result<Option<Image>> {
    let (store, name) = (cache.store()?, Name::TaskKey(key.to_owned()));
    if let Some(image) = store.image_of(store.record(&name))? {
        return Ok(Some(image));
    }
    let archive = cache.released_archives().join(key).with_extension("tar");
    let Some(source) = Source::find(&archive) else {
        return Ok(None);
    };
    let _adding = store.lock_to_add()?;
    let label = format!("prepared/{key}");
    let record = Record::new(name, label, add_source(&store, &source)?);
    store.remember(&record)?;
    store.image_of(Some(record))
}
