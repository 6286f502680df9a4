//! The files of a folder with a digest of each, to tell later whether any has changed, and which.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cap_std::fs::{Dir, MetadataExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::deadline::Deadline;
use crate::fingerprint::fingerprint;
use crate::folder::{Folder, SMALL_FILE};

pub const MAX_ENTRIES: usize = 1_000_000;
const MAX_BYTES: u64 = 32 << 30;
const MAX_DEPTH: usize = 256;
/// The names of what changes with no edit by anyone.
const CACHES: [&str; 3] = [".DS_Store", "__pycache__", ".pytest_cache"];

/// A digest covers a file's bytes and whether it is executable, which is what git keeps.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing(BTreeMap<String, String>);

impl Listing {
    /// Lists these files and folders, as far as they exist, less the `hidden` paths in the folder.
    pub fn of(folder: &Folder, parts: &[impl AsRef<Path>], hidden: &[PathBuf]) -> Result<Self> {
        let mut walk = Walk {
            hidden: hidden.iter().map(PathBuf::as_path).collect(),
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

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|path, _| keeps(path));
    }

    pub fn renamed(&self, rename: impl Fn(&str) -> String) -> Self {
        let renamed = |(path, digest): (&String, &String)| (rename(path), digest.clone());
        Self(self.0.iter().map(renamed).collect())
    }

    pub fn digest(&self) -> String {
        fingerprint::<16>(&nexus_contract::json::to_text(self))
    }

    /// Each path that differs.
    pub fn changes<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = (&'a str, Change)> {
        let added = now.0.keys().filter(|path| !self.0.contains_key(*path));
        let others = self
            .0
            .iter()
            .filter_map(|(path, then)| match now.0.get(path) {
                None => Some((path.as_str(), Change::Gone)),
                Some(now) if now != then => Some((path.as_str(), Change::Edited)),
                Some(_) => None,
            });
        others.chain(added.map(|path| (path.as_str(), Change::New)))
    }

    /// Tells whether an edited file differs only in what a checkout may have done to it.
    pub fn classify_edit(&self, folder: &Folder, path: &str) -> Change {
        let mut bytes = Vec::new();
        let Ok(mode) = folder.file(path, SMALL_FILE).and_then(|mut file| {
            file.read_to_end(&mut bytes)?;
            Ok(cap_std::fs::Metadata::from_file(&file)?.mode())
        }) else {
            return Change::Edited;
        };
        let lines: Vec<_> = bytes
            .split(|byte| *byte == b'\n')
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect();
        let was = |mode, bytes: &[u8]| {
            self.0.get(path) == Some(&digest(hasher(mode).chain_update(bytes)))
        };
        let respelt = [lines.join(&b"\n"[..]), lines.join(&b"\r\n"[..])];
        let was_respelt = |mode| respelt.iter().any(|bytes| was(mode, bytes));
        if was(!mode, &bytes) {
            Change::Mode
        } else if was_respelt(mode) {
            Change::LineEnds
        } else if was_respelt(!mode) {
            Change::LineEndsAndMode
        } else {
            Change::Edited
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Gone,
    New,
    Edited,
    LineEnds,
    /// Its executable bit.
    Mode,
    LineEndsAndMode,
}

fn hasher(mode: u32) -> Sha256 {
    Sha256::new_with_prefix([u8::from(mode & 0o100 != 0)])
}

fn digest(hash: Sha256) -> String {
    hex::encode(&hash.finalize()[..12])
}

struct Walk<'a> {
    top: &'a Folder,
    listing: Listing,
    hidden: BTreeSet<&'a Path>,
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
            if self.hidden.contains(path.as_path()) || CACHES.iter().any(|other| name == *other) {
                continue;
            }
            let opened = if found.is_dir() {
                entry.open_dir().map(|dir| self.folder(&dir, &path))
            } else if found.is_symlink() {
                Ok(self.link(dir, &path))
            } else if found.is_file() {
                entry.open().map(|file| self.file(file.into_std(), &path))
            } else {
                continue;
            };
            match opened {
                // No agent can read it either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.add(&path, "unreadable".to_owned())
                }
                opened => opened.with_context(|| path.display().to_string())??,
            }
        }
        Ok(())
    }

    fn link(&mut self, dir: &Dir, path: &Path) -> Result<()> {
        // Such as a Dockerfile that lies elsewhere in its task.
        if let Ok(file) = self.top.file(path, MAX_BYTES as usize) {
            return self.file(file, path);
        }
        let target = dir.read_link_contents(path.file_name().unwrap_or_default())?;
        self.add(path, format!("link to {}", target.display()));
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
        let mut hash = hasher(found.mode());
        let (mut file, mut buffer) = (file.take(found.len()), [0; 32 << 10]);
        while let count @ 1.. = file.read(&mut buffer)? {
            Deadline::after(Duration::MAX).check()?;
            hash.update(&buffer[..count]);
        }
        self.add(path, digest(hash));
        Ok(())
    }

    fn add(&mut self, path: &Path, digest: String) {
        self.listing
            .0
            .insert(path.to_string_lossy().into_owned(), digest);
    }
}
