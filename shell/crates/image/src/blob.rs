//! An image's files, which are checked against their digests as they are read.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{failure, over};
use serde::de::DeserializeOwned;

use crate::digest::{Digest, Hashing};

const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// Where an image's files come from: a layout, or a registry.
pub trait Blobs {
    /// A saved image may list platforms whose files were left out.
    fn has(&self, blob: &Blob) -> bool;
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>>;
    /// Hears of the layers that will be opened, before the first of them is.
    fn expect(&self, _layers: &[&Blob]) {}
}

/// A file of the image, with what the image says of it.
#[derive(Clone)]
pub struct Blob {
    /// Its path in a layout.
    pub name: String,
    pub digest: Option<Digest>,
    pub size: Option<u64>,
    /// A registry keeps manifests and indexes apart from the rest.
    pub is_manifest: bool,
}

impl Blob {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            digest: None,
            size: None,
            is_manifest: false,
        }
    }

    pub fn of_digest(digest: &Digest) -> Self {
        Self {
            digest: Some(digest.clone()),
            ..Self::named(&format!("blobs/sha256/{}", digest.hex()))
        }
    }

    /// Has `read` read it, and then checks it. Damage may be why `read` failed, so that is told first.
    pub fn read<T>(
        &self,
        blobs: &dyn Blobs,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let mut source = blobs.open(self)?;
        let Some(stated) = &self.digest else {
            return read(&mut source);
        };
        let mut source = Hashing::new(source);
        let output = match read(&mut source) {
            Err(error) if failure::host_fault_in("", &error).is_some() => return Err(error),
            output => output,
        };
        let found = source.finish()?;
        ensure!(
            found == *stated,
            "{} does not match its digest, and has {found}; get the image again",
            self.name
        );
        output
    }

    /// A config, a manifest or an index.
    pub fn document(&self, blobs: &dyn Blobs) -> Result<Vec<u8>> {
        if self.size > Some(MAX_DOCUMENT_BYTES as u64) {
            bail!("{} is {}", self.name, over(MAX_DOCUMENT_BYTES));
        }
        self.read(blobs, |source| read_document(source, &self.name))
    }

    pub fn parse<T: DeserializeOwned>(&self, blobs: &dyn Blobs) -> Result<T> {
        serde_json::from_slice(&self.document(blobs)?)
            .with_context(|| format!("{} is malformed", self.name))
    }
}

pub fn read_document(source: impl Read, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut source = source.take(MAX_DOCUMENT_BYTES as u64 + 1);
    source.read_to_end(&mut bytes)?;
    ensure!(source.limit() > 0, "{name} is {}", over(MAX_DOCUMENT_BYTES));
    Ok(bytes)
}
