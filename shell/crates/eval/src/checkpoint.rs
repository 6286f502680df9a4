//! The log from which a suite or a batch is resumed: a file of lines, each appended whole as its work
//! ends. A kill loses none of them, but may cut the last one short.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use nexus_base::{paths, staging};
use nexus_contract::json;
use serde::Serialize;

pub struct Checkpoint {
    file: File,
    path: PathBuf,
    appending: Mutex<()>,
    /// Whether a line is dear enough to be worth a wait for the disk.
    syncs: bool,
}

impl Checkpoint {
    /// Creates it if it is missing. `None` if another process has it open.
    pub fn open(path: &Path, syncs: bool) -> Result<Option<Self>> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        // Some network file systems have no locks.
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        Ok((!is_taken).then(|| Self {
            file,
            path: paths::resolve(path),
            appending: Mutex::default(),
            syncs,
        }))
    }

    /// Appends a line, which has its ending.
    pub fn append(&self, line: &str) -> io::Result<()> {
        let _alone = self.appending.lock();
        (&self.file).write_all(line.as_bytes())?;
        if self.syncs {
            self.file.sync_data()
        } else {
            Ok(())
        }
    }

    pub fn append_json(&self, value: &impl Serialize) -> Result<()> {
        self.append(&(json::to_text(value) + "\n"))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.len() == 0)
    }

    /// The lines from the start, each with its ending, and without one that was cut short.
    pub fn whole_lines(&self) -> Result<impl Iterator<Item = Result<String>>> {
        (&self.file).rewind()?;
        let whole = lines(&self.file, u64::MAX)
            .filter(|line| line.as_ref().map_or(true, |it| it.ends_with(b"\n")));
        Ok(whole.map(|line| Ok(String::from_utf8(line?)?)))
    }

    pub fn cut_to(&self, bytes: usize) -> io::Result<()> {
        self.file.set_len(bytes as u64)
    }

    /// Replaces the file in one step. `change` gets each line, with its ending, after its index.
    pub fn rewrite(&self, change: impl Fn(u64, String) -> Option<String>) -> Result<()> {
        let written =
            staging::replace_file_with(&self.path, self.file.metadata()?.permissions(), |file| {
                let mut new = BufWriter::new(file);
                for (index, line) in (0..).zip(self.whole_lines()?) {
                    new.write_all(change(index, line?).unwrap_or_default().as_bytes())?;
                }
                new.flush()?;
                Ok(file.sync_data()?)
            });
        written.with_context(|| {
            format!(
                "cannot write {}; --resume will try again",
                self.path.display()
            )
        })
    }
}

/// The lines of a checkpoint, with their endings. They stop at one of `max_bytes`.
pub fn lines(file: impl Read, max_bytes: u64) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut file = BufReader::new(file);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = (&mut file).take(max_bytes).read_until(b'\n', &mut line);
        read.map(|length| (1..max_bytes).contains(&(length as u64)).then_some(line))
            .transpose()
    })
}
