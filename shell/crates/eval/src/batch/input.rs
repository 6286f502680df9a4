//! Reads a batch one request at a time, so that its size does not matter.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nexus_base::{Shard, over, text};
use nexus_record::wire::MAX_REQUEST_BYTES;
use nexus_trial::Repeat;
use sha2::{Digest as _, Sha256};

use super::repeats::Repeats;

pub type Digest = [u8; 8];

pub struct InputLine {
    /// Its number in the file, from 1.
    pub line: u64,
    pub text: Result<String, String>,
    pub digest: Digest,
    /// Which repeat it is, if those are counted.
    pub repeat: Option<Repeat>,
}

/// What a whole input holds for this shard.
pub struct InputSummary {
    pub requests: u64,
    pub digest: String,
}

/// Tells a file or a pipe from any other, whatever path leads to it.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId(u64, u64);

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub fn is_file_at(self, path: &Path) -> bool {
        path.metadata()
            .is_ok_and(|found| found.is_file() && Self::of(&found) == self)
    }

    pub fn is_stream_at(self, path: &Path) -> bool {
        path.metadata()
            .is_ok_and(|found| !found.is_file() && Self::of(&found) == self)
    }
}

pub struct Input {
    reader: BufReader<Box<dyn Read + Send>>,
    /// Its path, if it is a file that can be read twice.
    path: Option<PathBuf>,
    summary: Option<InputSummary>,
    pub id: FileId,
    /// A read of a regular file never waits for a writer.
    pub is_file: bool,
    pub shard: Shard,
    lines: u64,
    requests: u64,
    broken: bool,
    repeats: Option<Repeats>,
}

impl Input {
    pub fn open(path: &Path, shard: Shard) -> Result<Self> {
        let is_stdin = path == "-";
        let file = if is_stdin {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let metadata = file.metadata()?;
        anyhow::ensure!(
            !metadata.is_dir(),
            "{} is a folder; give a file of JSON Lines",
            path.display()
        );
        Ok(Self {
            reader: BufReader::with_capacity(64 << 10, Box::new(text::decoded(file))),
            path: (metadata.is_file() && !is_stdin).then(|| path.to_owned()),
            summary: None,
            id: FileId::of(&metadata),
            is_file: metadata.is_file(),
            shard,
            lines: 0,
            requests: 0,
            broken: false,
            repeats: None,
        })
    }

    /// What the input holds, or `None` for a stream. The first call reads the whole file.
    pub fn summary(&mut self) -> Result<Option<&InputSummary>> {
        if let (None, Some(path)) = (&self.summary, &self.path) {
            let (mut requests, mut hash) = (0, Sha256::new());
            for entry in Self::open(path, self.shard)? {
                hash.update(entry?.digest);
                requests += 1;
            }
            self.summary = Some(InputSummary {
                requests,
                digest: hex::encode(&hash.finalize()[..16]),
            });
        }
        Ok(self.summary.as_ref())
    }

    /// Numbers each request among those like it, in all shards. `with_totals` reads the whole file first.
    pub fn count_repeats(&mut self, with_totals: bool) -> Result<()> {
        let mut repeats = Repeats::default();
        if let Some(path) = self.path.as_ref().filter(|_| with_totals) {
            let mut ahead = Self::open(path, self.shard)?;
            ahead.count_repeats(false)?;
            ahead.by_ref().try_for_each(|entry| entry.map(drop))?;
            repeats = ahead.repeats.unwrap_or_default().again();
        }
        self.repeats = Some(repeats);
        Ok(())
    }

    fn read_entry(&mut self) -> io::Result<Option<InputLine>> {
        loop {
            let mut bytes = Vec::new();
            let mut bounded = (&mut self.reader).take(MAX_REQUEST_BYTES as u64 + 2);
            if bounded.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.lines += 1;
            let too_long = bytes.len() > MAX_REQUEST_BYTES + 1;
            if too_long && !bytes.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
            }
            // Files that were joined with `cat` have a byte order mark at each seam.
            let request = bytes
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&bytes)
                .trim_ascii();
            if request.is_empty() && !too_long {
                continue;
            }
            self.requests += 1;
            let repeat = self.repeats.as_mut().map(|repeats| repeats.count(request));
            if (self.requests - 1) % self.shard.count != self.shard.index {
                continue;
            }
            let text = match str::from_utf8(request) {
                _ if too_long => Err(format!("the request is {}", over(MAX_REQUEST_BYTES))),
                Ok(text) => Ok(text.to_owned()),
                Err(error) => Err(format!(
                    "the request is not UTF-8 ({error}); save the file as UTF-8"
                )),
            };
            let hash = Sha256::digest(request);
            return Ok(Some(InputLine {
                line: self.lines,
                text,
                repeat,
                digest: std::array::from_fn(|index| hash[index]),
            }));
        }
    }
}

impl Iterator for Input {
    type Item = io::Result<InputLine>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.broken {
            return None;
        }
        let entry = self.read_entry();
        self.broken = entry.is_err();
        entry.transpose()
    }
}
