//! Which paths the `.gitignore` files of a repository leave out of a clone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::effects::search::{Query, Searcher, Standing};
use crate::failure::Failure;
use crate::folder::{Folder, SMALL_FILE};
use crate::wasm::Patterns;

/// Those of the `paths` in `folder` that git ignores. None counts if it ignores the folder itself.
pub fn among<'a>(folder: &Path, mut paths: Vec<&'a str>) -> BTreeSet<&'a str> {
    let repository = folder.ancestors().find(|above| above.join(".git").exists());
    let Some(repository) = repository.filter(|_| !paths.is_empty()) else {
        return BTreeSet::new();
    };
    let inner = folder.strip_prefix(repository).unwrap_or(folder);
    // The matcher forgets a folder's rules once the walk has left it.
    paths.sort_by_key(|path| Path::new(*path));
    let judge_all = || {
        let mut walk = Walk {
            top: Folder::open(repository)?,
            rules: Patterns::standalone(),
            entered: BTreeSet::new(),
            shut: None,
        };
        walk.rules
            .begin(&Query::default(), "")?
            .map_err(anyhow::Error::msg)?;
        let mut ignored = BTreeSet::new();
        if walk.enter(inner)? {
            for path in paths {
                if walk.ignores(&inner.join(path))? {
                    ignored.insert(path);
                }
            }
        }
        anyhow::Ok(ignored)
    };
    judge_all().unwrap_or_default()
}

struct Walk {
    top: Folder,
    rules: Patterns,
    entered: BTreeSet<PathBuf>,
    /// The last folder that was found to be ignored.
    shut: Option<PathBuf>,
}

impl Walk {
    fn ignores(&mut self, file: &Path) -> Result<bool, Failure> {
        Ok(!self.enter(file.parent().unwrap_or(file))? || self.matches(file, false)?)
    }

    /// Reads the rules down to the folder. Says whether git would go into it.
    fn enter(&mut self, folder: &Path) -> Result<bool, Failure> {
        if self
            .shut
            .as_ref()
            .is_some_and(|shut| folder.starts_with(shut))
        {
            return Ok(false);
        }
        if self.entered.contains(folder) {
            return Ok(true);
        }
        if let Some(parent) = folder.parent() {
            if !self.enter(parent)? {
                return Ok(false);
            }
            if self.matches(folder, true)? {
                self.shut = Some(folder.to_owned());
                return Ok(false);
            }
        }
        if let Ok(rules) = self.top.text(folder.join(".gitignore"), SMALL_FILE) {
            self.rules.obey(&folder.to_string_lossy(), &rules)?;
        }
        self.entered.insert(folder.to_owned());
        Ok(true)
    }

    fn matches(&mut self, path: &Path, is_folder: bool) -> Result<bool, Failure> {
        let standing = self.rules.judge(&path.to_string_lossy(), is_folder)?;
        Ok(matches!(standing, Standing::Ignored))
    }
}
