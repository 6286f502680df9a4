//! Where a run's journal lies while this process needs it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use nexus_base::lock;
use tempfile::SpooledTempFile;

/// About 50 short steps. Making and removing a file would be a third of a short run's work.
const MAX_BYTES_IN_MEMORY: usize = 128 << 10;

trait Medium: Read + Write + Seek + Send {}

impl<T: Read + Write + Seek + Send> Medium for T {}

/// Clones share the one journal.
#[derive(Clone)]
pub struct Storage(Arc<Mutex<dyn Medium>>);

impl Storage {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(File::create_new(path)?))))
    }

    /// Storage in memory, and once the journal is long, in a file of this folder that has no name.
    pub fn temporary(folder: &Path) -> Self {
        let spool = SpooledTempFile::new_in(MAX_BYTES_IN_MEMORY, folder);
        Self(Arc::new(Mutex::new(spool)))
    }

    /// Reads it from the start. The run must have finished writing.
    pub fn read<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let mut medium = self.medium();
        medium.rewind().context("cannot read the journal")?;
        read(&mut *medium)
    }

    fn medium(&self) -> MutexGuard<'_, dyn Medium + 'static> {
        lock(&self.0)
    }
}

impl Write for Storage {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.medium().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.medium().flush()
    }
}
