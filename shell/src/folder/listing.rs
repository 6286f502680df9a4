//! The files of a folder with a digest of each, to tell later whether any has changed, and which.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cap_std::fs::{Dir, MetadataExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Folder;
use crate::deadline::Deadline;
use crate::fingerprint::fingerprint;

const MAX_ENTRIES: usize = 1_000_000;
const MAX_BYTES: u64 = 32 << 30;
const MAX_DEPTH: usize = 256;
/// These change with no edit by anyone.
const CACHES: [&str; 3] = [".DS_Store", "__pycache__", ".pytest_cache"];

/// A digest covers a file's bytes and whether it is executable, which is what git keeps.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing(BTreeMap<String, String>);

impl Listing {
    /// Of these files and folders, as far as they exist, less whatever is `hidden` on the host.
    pub fn of(folder: &Folder, parts: &[impl AsRef<Path>], hidden: &[PathBuf]) -> Result<Self> {
        let top = crate::paths::resolve(folder.path());
        let mut walk = Walk {
            hidden: hidden
                .iter()
                .filter_map(|path| path.strip_prefix(&top).ok())
                .collect(),
            top: folder,
            listing: Self::default(),
            entries: 0,
            bytes: 0,
        };
        for part in parts
            .iter()
            .map(AsRef::as_ref)
            .filter(|part| folder.has(part))
        {
            let found = folder.top.metadata(folder.beneath_top(part));
            if !found.is_ok_and(|found| found.is_dir()) {
                walk.file(folder.file(part, MAX_BYTES as usize)?, part)?;
            } else if let Some(dir) = folder.dir(part)? {
                walk.folder(&dir, part)
                    .with_context(|| folder.unreadable(part))?;
            }
        }
        Ok(walk.listing)
    }

    /// The files at or beneath these paths.
    pub fn within(&self, parts: &[&str]) -> Self {
        let is_within = |path: &str| parts.iter().any(|part| Path::new(path).starts_with(part));
        let mut kept = self.clone();
        kept.retain(is_within);
        kept
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|path, _| keeps(path));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> String {
        fingerprint::<16>(&nexus_contract::json::to_text(self))
    }

    /// Each path that differs, with a clause that says how.
    pub fn changes<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = (&'a str, &'static str)> {
        let added = now.0.keys().filter(|path| !self.0.contains_key(*path));
        let others = self
            .0
            .iter()
            .filter_map(|(path, then)| match now.0.get(path) {
                None => Some((path.as_str(), "is gone")),
                Some(now) if now != then => Some((path.as_str(), "has changed")),
                Some(_) => None,
            });
        others.chain(added.map(|path| (path.as_str(), "is new")))
    }
}

struct Walk<'a> {
    top: &'a Folder,
    listing: Listing,
    hidden: Vec<&'a Path>,
    entries: usize,
    bytes: u64,
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Dir, path: &Path) -> Result<()> {
        ensure!(
            path.iter().count() < MAX_DEPTH,
            "it is over {MAX_DEPTH} folders deep"
        );
        for entry in dir.entries()? {
            let entry = entry?;
            let (name, found) = (entry.file_name(), entry.metadata()?);
            let path = path.join(&name);
            self.entries += 1;
            ensure!(
                self.entries <= MAX_ENTRIES,
                "it has over {MAX_ENTRIES} entries"
            );
            if self.hidden.contains(&path.as_path()) || CACHES.iter().any(|other| name == *other) {
                continue;
            }
            if found.is_dir() {
                self.folder(&entry.open_dir()?, &path)?;
            } else if found.is_symlink() {
                // Such as a Dockerfile that lies elsewhere in its task.
                if let Ok(file) = self.top.file(&path, MAX_BYTES as usize) {
                    self.file(file, &path)?;
                    continue;
                }
                self.add(
                    &path,
                    format!("link to {}", dir.read_link_contents(&name)?.display()),
                );
            } else if found.is_file() {
                let file = entry.open().with_context(|| path.display().to_string())?;
                self.file(file.into_std(), &path)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, file: std::fs::File, path: &Path) -> Result<()> {
        let found = cap_std::fs::Metadata::from_file(&file)?;
        self.bytes = self.bytes.saturating_add(found.len());
        ensure!(
            self.bytes <= MAX_BYTES,
            "it holds over {} GiB",
            MAX_BYTES >> 30
        );
        let mut hash = Sha256::new_with_prefix([u8::from(found.mode() & 0o100 != 0)]);
        let (mut file, mut buffer) = (file.take(found.len()), [0; 32 << 10]);
        while let count @ 1.. = file.read(&mut buffer)? {
            Deadline::after(Duration::MAX).check()?;
            hash.update(&buffer[..count]);
        }
        self.add(path, hex::encode(&hash.finalize()[..12]));
        Ok(())
    }

    fn add(&mut self, path: &Path, digest: String) {
        self.listing
            .0
            .insert(path.to_string_lossy().into_owned(), digest);
    }
}
