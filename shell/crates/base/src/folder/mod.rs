//! A case, a task or a recording on disk, none of which is trusted. Nothing here follows a link
//! out of one, opens a device or a pipe, or reads past a limit.

mod yaml;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use serde::de::DeserializeOwned;

pub use self::yaml::parse_yaml;
use crate::text::{self, over};

/// The size limit for a file that a person writes.
pub const SMALL_FILE: usize = 8 << 20;
/// The size limit for a file that may hold a request, or a run's results.
pub const LARGE_FILE: usize = 128 << 20;

#[derive(Clone)]
pub struct Folder {
    /// Links may lead anywhere beneath this.
    pub(crate) top: Arc<Dir>,
    top_path: PathBuf,
    inner: PathBuf,
}

impl Folder {
    /// The path itself is the operator's, and may hold links.
    pub fn open(path: &Path) -> Result<Self> {
        let top = Dir::open_ambient_dir(path, cap_std::ambient_authority())
            .with_context(|| format!("cannot open the folder {}", path.display()))?;
        Ok(Self::opened(top, path))
    }

    /// A folder that is open already. `path` is what messages call it.
    pub fn opened(top: Dir, path: &Path) -> Self {
        Self {
            top: Arc::new(top),
            top_path: path.to_owned(),
            inner: PathBuf::new(),
        }
    }

    /// A folder inside this one, which need not exist.
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self {
            inner: self.inner.join(name),
            ..self.clone()
        }
    }

    pub fn path(&self) -> PathBuf {
        self.top_path
            .components()
            .chain(self.inner.components())
            .collect()
    }

    pub(crate) fn beneath_top(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(".").join(&self.inner).join(name)
    }

    /// Whether it has this entry, even if it cannot be read.
    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound};
        let found = self.top.symlink_metadata(self.beneath_top(name));
        !found.is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
    }

    pub fn file(&self, name: impl AsRef<Path>, max_bytes: usize) -> Result<File> {
        let path = self.beneath_top(&name);
        let open = || {
            let found = self.top.metadata(&path).map_err(explain)?;
            ensure!(
                found.is_file(),
                "it is not a regular file; put one in its place"
            );
            ensure!(found.len() <= max_bytes as u64, "it is {}", over(max_bytes));
            let mut options = OpenOptions::new();
            options
                .read(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
            Ok(self.top.open_with(&path, &options)?.into_std())
        };
        open().with_context(|| self.unreadable(name))
    }

    pub fn text(&self, name: impl AsRef<Path>, max_bytes: usize) -> Result<String> {
        let text = text::read(self.file(&name, max_bytes)?, max_bytes);
        Ok(text::unix_lines(
            &text.with_context(|| self.unreadable(name))?,
        ))
    }

    pub fn yaml<T: DeserializeOwned>(&self, name: &str, max_bytes: usize) -> Result<T> {
        parse_yaml(&self.text(name, max_bytes)?, &self.path().join(name))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(&self.text(name, LARGE_FILE)?)
            .with_context(|| self.path().join(name).display().to_string())
    }

    /// Opens a folder in it, or gives `None` if there is nothing of that name.
    pub fn dir(&self, name: impl AsRef<Path>) -> Result<Option<Dir>> {
        if !self.has(&name) {
            return Ok(None);
        }
        let opened = self.top.open_dir(self.beneath_top(&name)).map_err(explain);
        opened.map(Some).with_context(|| self.unreadable(name))
    }

    /// Sorted, and without those that start with a dot. Empty if it is no folder.
    pub fn names(&self) -> Vec<String> {
        let entries = self
            .top
            .read_dir(self.beneath_top("."))
            .into_iter()
            .flatten();
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        names
    }

    /// The names of the folders in it, and of no link.
    pub fn subfolders(&self) -> Vec<String> {
        let is_folder = |name: &String| {
            self.top
                .symlink_metadata(self.beneath_top(name))
                .is_ok_and(|found| found.is_dir())
        };
        self.names().into_iter().filter(is_folder).collect()
    }

    pub(crate) fn unreadable(&self, name: impl AsRef<Path>) -> String {
        format!("cannot read {}", self.path().join(name).display())
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    // The system's own refusals have a number.
    if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
        return anyhow!(
            "it is behind a link that leaves its folder; put a copy in the link's place"
        );
    }
    error.into()
}
