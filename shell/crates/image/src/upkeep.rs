//! Lists what the cache holds, and removes what is no longer wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nexus_base::{Deadline, paths, scratch};
use serde::Serialize;

use crate::cache::Cache;
use crate::digest::Digest;
use crate::names::{Name, Record};
use crate::source::Source;
use crate::store::{FACTS_FILE, IMAGES, LAYERS, LOCKS, Store, WORK};
use crate::{load, work};

#[derive(Default, Serialize)]
pub struct Inventory {
    pub images: Vec<ListedImage>,
    pub layers: usize,
    /// The size of all those layers' files.
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct ListedImage {
    pub names: BTreeSet<String>,
    pub digest: Digest,
    pub pulled_as: Option<String>,
    pub bytes: u64,
    /// Those in layers that no other image has.
    pub own_bytes: u64,
    pub unused_seconds: u64,
}

#[derive(Default)]
pub struct Pruned {
    pub removed: usize,
    pub in_use: usize,
    pub freed_bytes: u64,
}

/// Which images go.
pub enum Unwanted<'a> {
    All,
    Outdated {
        /// Whether a task in this folder of cases still has this key.
        is_current: &'a dyn Fn(&Path, &str) -> bool,
        /// Any image goes that has been unused for so long.
        unused_for: Option<Duration>,
    },
}

fn time_unused(store: &Store, image: &Digest) -> Duration {
    let used =
        fs::metadata(store.image_folder(image).join(FACTS_FILE)).and_then(|it| it.modified());
    let since = used
        .ok()
        .and_then(|it| SystemTime::now().duration_since(it).ok());
    since.unwrap_or_default()
}

impl Cache {
    pub fn inventory(&self) -> Result<Inventory> {
        let Some(store) = self.existing_store()? else {
            return Ok(Inventory::default());
        };
        let read = |record: Record| {
            let (facts, _) = Store::facts(&store.image_folder(&record.image), |_| Ok(()))?;
            Some((record, facts.layers))
        };
        let all = Vec::from_iter(store.records().into_iter().filter_map(read));
        let mut sharers = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
        for (record, layers) in &all {
            for layer in layers {
                let (bytes, images) = sharers.entry(&layer.chain).or_default();
                *bytes = layer.bytes;
                images.insert(&record.image);
            }
        }
        let images = all.iter().map(|(record, layers)| {
            let own = layers.iter().filter(|it| sharers[&it.chain].1.len() == 1);
            ListedImage {
                names: record.labels.clone(),
                digest: record.image.clone(),
                pulled_as: record.pulled_as.clone(),
                bytes: layers.iter().map(|it| it.bytes).sum(),
                own_bytes: own.map(|it| it.bytes).sum(),
                unused_seconds: time_unused(&store, &record.image).as_secs(),
            }
        });
        Ok(Inventory {
            images: images.collect(),
            layers: sharers.len(),
            bytes: sharers.values().map(|(bytes, _)| bytes).sum(),
        })
    }

    /// An image that a run is using stays in any case.
    pub fn prune(&self, unwanted: &Unwanted) -> Result<Pruned> {
        if !self.path().exists() {
            return Ok(Pruned::default());
        }
        let (store, free_before) = (self.store()?, free_bytes(self.path()));
        if !matches!(unwanted, Unwanted::All) {
            self.convert_released_archives()?;
        }
        scratch::remove(&self.released_archives());
        self.other_stores().for_each(|it| remove_if_unused(&it));
        let mut pruned = remove_unwanted(&store, unwanted)?;
        work::sweep(&store.path().join(WORK));
        work::await_trash(Deadline::after(Duration::MAX));
        pruned.freed_bytes = free_bytes(self.path()).saturating_sub(free_before);
        Ok(pruned)
    }

    /// Each goes as soon as the store has its image, since the disk may be short of room for both.
    fn convert_released_archives(&self) -> Result<()> {
        for archive in paths::entries(&self.released_archives()).map(|entry| entry.path()) {
            let name = archive.file_name().and_then(|name| name.to_str());
            if let Some(key) = name.and_then(|name| name.strip_suffix(".tar")) {
                let shown = archive.display();
                load::prepared(key, self)
                    .with_context(|| format!("cannot convert {shown}; remove it"))?;
                drop(fs::remove_file(&archive));
            }
        }
        Ok(())
    }
}

impl Unwanted<'_> {
    fn includes(&self, store: &Store, record: &Record) -> bool {
        let Self::Outdated {
            is_current,
            unused_for,
        } = self
        else {
            return true;
        };
        let is_outdated = match &record.name {
            Name::Path(path, tag) => {
                let (path, tag) = (path.0.clone(), tag.clone());
                Source { path, tag }.fingerprint().ok() != record.fingerprint
            }
            Name::Registry(_) => false,
            // One that was imported has no folder to be compared with.
            Name::TaskKey(key) => {
                !record.suites.is_empty() && !record.suites.iter().any(|it| is_current(it, key))
            }
        };
        is_outdated || unused_for.is_some_and(|time| time_unused(store, &record.image) >= time)
    }
}

fn remove_unwanted(store: &Store, unwanted: &Unwanted) -> Result<Pruned> {
    let (_alone, trash) = (store.lock_to_remove()?, store.work_folder()?);
    let discard = |path: &Path| {
        let name = trash.path().join(scratch::random_id()?);
        anyhow::Ok(fs::rename(path, &name).map(|()| name)?)
    };
    let records = store.records();
    let (doomed, kept): (Vec<_>, Vec<_>) =
        records.iter().partition(|it| unwanted.includes(store, it));
    let named = BTreeSet::from_iter(kept.iter().map(|it| store.image_folder(&it.image)));
    let (mut pruned, mut needed) = (Pruned::default(), BTreeSet::new());
    for folder in paths::entries(&store.path().join(IMAGES)).map(|entry| entry.path()) {
        let found = Store::facts(&folder, |_| Ok(()));
        if let Some((facts, lock)) = &found {
            let is_in_use = !named.contains(&folder) && lock.try_lock().is_err();
            if is_in_use || named.contains(&folder) {
                pruned.in_use += usize::from(is_in_use);
                needed.extend(facts.layers.iter().map(|it| store.layer(&it.chain)));
                continue;
            }
        } else if folder.join(FACTS_FILE).exists() {
            // It goes if it is damaged, and not if this process merely cannot read it.
            fs::read(folder.join(FACTS_FILE))?;
        }
        // While it is locked, so that a run that has opened it finds it gone.
        drop(fs::remove_file(discard(&folder)?.join(FACTS_FILE)));
        pruned.removed += 1;
    }
    for record in doomed.iter().filter(|it| {
        let folder = store.image_folder(&it.image);
        named.contains(&folder) || !folder.exists()
    }) {
        fs::remove_file(store.file_of(&record.name))?;
    }
    let layers = paths::entries(&store.path().join(LAYERS)).map(|entry| entry.path());
    for layer in layers.filter(|it| !needed.contains(it)) {
        discard(&layer)?;
    }
    for lock in paths::entries(&store.path().join(LOCKS)) {
        fs::remove_file(lock.path())?;
    }
    Ok(pruned)
}

/// A run of another release holds a lock on a file in its store.
fn remove_if_unused(store: &Path) {
    let files = paths::entries(store).map(|entry| entry.path());
    let mut locks = files.filter(|it| it.extension().is_some_and(|it| it == "lock"));
    if locks.all(|path| File::open(path).is_ok_and(|file| file.try_lock().is_ok())) {
        scratch::remove(store);
    }
}

fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
