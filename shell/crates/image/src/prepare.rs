//! Puts a task's image in the store: pulled by ourselves, or built by the operator's builder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use nexus_base::{Deadline, Folder, OnceMap, lock, signals, stderr};

use crate::builder::{Build, Builder, Input};
use crate::cache::Cache;
use crate::digest::Digest;
use crate::load;
use crate::names::{Name, Record};
use crate::registry::{self, Mirror, Reference};
use crate::store::Store;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Made {
    Unchanged,
    Pulled,
    Built,
}

/// One image of a task. It has a name or a build, or both.
pub struct Order<'a> {
    pub key: &'a str,
    pub label: &'a str,
    /// The folder of cases that the task is in.
    pub suite: &'a Path,
    pub task: &'a Folder,
    pub name: Option<&'a str>,
    pub build: Option<&'a Build>,
    pub timeout: Duration,
}

pub struct Preparer<'a> {
    pub cache: &'a Cache,
    pub wanted_builder: Option<Builder>,
    pub mirror: Option<&'a Mirror>,
    /// Whether to make what the store has already.
    pub force: bool,
    pub progress: &'a ProgressBar,
    pub done: Done,
}

/// What is done once, however many tasks need it.
#[derive(Default)]
pub struct Done {
    /// It is looked for only once there is work for it.
    builder: OnceMap<(), Builder>,
    pulls: OnceMap<String, Record>,
    keys: OnceMap<String, Made>,
    /// By key. They are stored at the end, since thousands of tasks may have one.
    labels: Mutex<BTreeMap<String, BTreeSet<String>>>,
}

impl Preparer<'_> {
    pub fn prepare(&self, order: &Order) -> Result<Made> {
        let made = self.done.keys.get(order.key.to_owned(), || {
            let (store, name) = (self.cache.store()?, Name::TaskKey(order.key.to_owned()));
            let _adding = store.lock_to_add()?;
            let is_there = || matches!(load::prepared(order.key, self.cache), Ok(Some(_)));
            let (made, mut record) = match (!self.force && is_there(), store.record(&name)) {
                (true, Some(record)) => (Made::Unchanged, record),
                (_, earlier) => {
                    let (made, image, pulled_as) = self.make(&store, order)?;
                    let new = || Record::new(name, order.label.to_owned(), image.clone());
                    let kept = earlier.unwrap_or_else(new);
                    (
                        made,
                        Record {
                            image,
                            pulled_as,
                            ..kept
                        },
                    )
                }
            };
            if !record.suites.insert(order.suite.to_owned()) && made == Made::Unchanged {
                return Ok(made);
            }
            store.remember(&record)?;
            // With its thin layers, so that the first trial starts as quickly as the rest.
            store
                .image_of(Some(record))?
                .context(load::VANISHED)
                .map(|_| made)
        })?;
        let mut labels = lock(&self.done.labels);
        labels
            .entry(order.key.to_owned())
            .or_default()
            .insert(order.label.to_owned());
        Ok(made)
    }

    /// Has each image listed under all the tasks that have it.
    pub fn finish(self) -> Result<()> {
        for (key, labels) in std::mem::take(&mut *lock(&self.done.labels)) {
            let store = self.cache.store()?;
            let record = store.record(&Name::TaskKey(key));
            if let Some(mut record) = record.filter(|it| !it.labels.is_superset(&labels)) {
                record.labels.extend(labels);
                store.remember(&record)?;
            }
        }
        Ok(())
    }

    fn make(&self, store: &Store, order: &Order) -> Result<(Made, Digest, Option<String>)> {
        let builder = || {
            self.done
                .builder
                .get((), || Builder::find(self.wanted_builder))
        };
        if let Some(name) = order.name {
            let error = match self.pull(store, name, order.timeout) {
                Ok(record) => return Ok((Made::Pulled, record.image, record.pulled_as)),
                Err(error) if signals::caught().is_some() => return Err(error),
                Err(error) => error,
            };
            let warn = |what| {
                let warning = format!("{}: {what}, since {error:#}", order.label);
                self.progress.suspend(|| stderr::warn(warning));
            };
            // As in Harbor, it may be one that was built on this machine and never pushed.
            if name.parse::<Reference>().is_ok()
                && let Ok(image) = builder().and_then(|it| it.add(store, Input::Own(name)))
            {
                warn("taking the builder's own image of that name");
                return Ok((Made::Pulled, image, None));
            }
            if order.build.is_none() {
                return Err(error);
            }
            warn("building its Dockerfile");
        }
        let build = order.build.context("it has no Dockerfile")?;
        let image = builder()?.add(store, Input::Build(order.task, build, order.timeout))?;
        Ok((Made::Built, image, None))
    }

    fn pull(&self, store: &Store, name: &str, timeout: Duration) -> Result<Record> {
        let reference: Reference = name.parse()?;
        self.done.pulls.get(reference.to_string(), || {
            match store.record(&Name::Registry(reference.to_string())) {
                Some(record) if !self.force && store.image_folder(&record.image).exists() => {
                    Ok(record)
                }
                _ => {
                    let deadline = Deadline::after(timeout);
                    registry::pull(store, &reference, self.mirror, deadline, self.progress)
                }
            }
        })
    }
}

/// Fetches an image for `--image NAME`, and gives its name with the registry's digest.
pub fn pull(name: &str, cache: &Cache, mirror: Option<&Mirror>) -> Result<String> {
    let (reference, store) = (name.parse()?, cache.store()?);
    let _adding = store.lock_to_add()?;
    let (deadline, progress) = (Deadline::after(Duration::MAX), stderr::spinner());
    let record = registry::pull(&store, &reference, mirror, deadline, &progress);
    progress.finish_and_clear();
    let record = record?;
    store.remember(&record)?;
    let image = store.image_of(Some(record))?;
    Ok(image.and_then(|image| image.pulled_as).unwrap_or_default())
}
