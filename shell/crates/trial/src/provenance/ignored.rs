//! Which of a folder's files a clone of its repository would lack.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nexus_base::git;
use nexus_contract::secrets::Secrets;
use serde::{Deserialize, Serialize};

/// What git made of a folder's files when they were recorded, by rules that a clone may lack.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// Files, and whole folders.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    ignored: BTreeSet<String>,
    /// Tracked though a rule ignores them, so a clone has them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub forced: BTreeSet<String>,
}

impl Standing {
    pub fn left_out(&self, path: &str) -> bool {
        Path::new(path)
            .ancestors()
            .filter_map(Path::to_str)
            .any(|part| self.ignored.contains(part))
    }

    pub fn scrubbed(&self, secrets: &Secrets) -> Self {
        let scrub = |paths: &BTreeSet<String>| {
            BTreeSet::from_iter(paths.iter().map(|path| secrets.scrub(path).into_owned()))
        };
        Self {
            ignored: scrub(&self.ignored),
            forced: scrub(&self.forced),
        }
    }
}

/// A folder in a repository's work tree.
pub struct Checkout<'a> {
    repository: &'a Path,
    /// Its path from the top, and starting with `./`, so that git takes no name for a pattern.
    inner: PathBuf,
}

impl<'a> Checkout<'a> {
    pub fn of(folder: &'a Path) -> Option<Self> {
        let repository = folder
            .ancestors()
            .find(|above| above.join(".git").exists())?;
        Some(Self {
            repository,
            inner: Path::new(".").join(folder.strip_prefix(repository).ok()?),
        })
    }

    /// Those of the paths that git ignores and does not track. None counts if it ignores the folder itself.
    pub fn ignored(&self, paths: &[&str]) -> BTreeSet<String> {
        let ask = |paths: &[PathBuf]| git::ask(self.repository, &["check-ignore", "--"], paths);
        if paths.is_empty()
            || self.inner != Path::new(".") && ask(&[self.inner.components().collect()]).is_some()
        {
            return BTreeSet::new();
        }
        let paths: Vec<_> = paths.iter().map(|path| self.inner.join(path)).collect();
        let printed = paths.chunks(git::PATHS_PER_QUERY).filter_map(ask);
        self.paths_in(&printed.collect::<String>())
    }

    pub fn standing(&self) -> Standing {
        let list = |kind: &[&str]| {
            let ignored = ["ls-files", "--ignored", "--exclude-standard"];
            let query = [&[git::LITERALLY][..], &ignored, kind, &["--"]].concat();
            self.paths_in(&git::ask(self.repository, &query, &[&self.inner]).unwrap_or_default())
        };
        let mut ignored = list(&["--others", "--directory"]);
        ignored.remove("");
        Standing {
            ignored,
            forced: list(&["--cached"]),
        }
    }

    fn paths_in(&self, printed: &str) -> BTreeSet<String> {
        let relative = |line| {
            let path = Path::new(".").join(line);
            Some(path.strip_prefix(&self.inner).ok()?.to_str()?.to_owned())
        };
        printed.lines().filter_map(relative).collect()
    }
}
