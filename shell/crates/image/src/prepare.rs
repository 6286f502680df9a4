//! Puts a task's image in the store: pulled by ourselves, or built by the operator's builder.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use nexus_base::{Deadline, Folder, OnceMap, signals, stderr};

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
}

impl Preparer<'_> {
    pub fn prepare(&self, order: &Order) -> Result<Made> {
        self.done.keys.get(order.key.to_owned(), || {
            let (store, name) = (self.cache.store()?, Name::TaskKey(order.key.to_owned()));
            let _adding = store.lock_to_add()?;
            let is_there = || matches!(load::prepared(order.key, self.cache), Ok(Some(_)));
            let (made, mut record) = match (!self.force && is_there(), store.record(&name)) {
                (true, Some(record)) => (Made::Unchanged, record),
                (_, earlier) => {
                    let (made, image, pulled_as) = self.make(&store, order)?;
                    let record = Record {
                        pulled_as,
                        suites: earlier.map(|it| it.suites).unwrap_or_default(),
                        ..Record::new(name, String::new(), image)
                    };
                    (made, record)
                }
            };
            order.label.clone_into(&mut record.label);
            record.suites.insert(order.suite.to_owned());
            store.remember(&record)?;
            // With its thin layers, so that the first trial starts as quickly as the rest.
            store.image_of(Some(record)).map(|_| made)
        })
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
            // As in Harbor, it may be one that was built on this machine and never pushed.
            if name.parse::<Reference>().is_ok()
                && let Ok(image) = builder().and_then(|it| it.add(store, Input::Own(name)))
            {
                return Ok((Made::Pulled, image, None));
            }
            if order.build.is_none() {
                return Err(error);
            }
            let warning = format!("{}: building its Dockerfile, since {error:#}", order.label);
            self.progress.suspend(|| stderr::warn(warning));
        }
        let build = order.build.context("it has no Dockerfile")?;
        let image = builder()?.add(store, Input::Build(order.task, build, order.timeout))?;
        Ok((Made::Built, image, None))
    }

    fn pull(&self, store: &Store, name: &str, timeout: Duration) -> Result<Record> {
        let reference: Reference = name.parse()?;
        self.done.pulls.get(reference.to_string(), || {
            match store.record(&Name::Registry(reference.to_string())) {
                Some(record) if !self.force => Ok(record),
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
