//! The set of hidden paths.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Paths are absolute, with links resolved.
#[derive(Clone, Default)]
pub struct HiddenPaths {
    paths: Arc<BTreeSet<PathBuf>>,
    /// The folder of cases. It is hidden as one, so that a trial costs the same however many it holds.
    pub(super) suite: Option<PathBuf>,
    /// What a grant that holds the suite still shows of it.
    shown: Vec<PathBuf>,
}

impl HiddenPaths {
    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        // With nothing to add, the set stays shared.
        for path in paths {
            Arc::make_mut(&mut self.paths).insert(path);
        }
    }

    pub fn hide_suite(&mut self, folder: PathBuf) {
        self.suite = Some(folder);
    }

    /// Lets a grant that holds the suite show these of its entries, less what is hidden in them.
    pub fn show(&mut self, entries: impl IntoIterator<Item = PathBuf>) {
        let is_visible = |entry: &PathBuf| !self.paths.contains(entry);
        self.shown.extend(entries.into_iter().filter(is_visible));
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    /// Whether something between the grant and the path hides it. The suite as a whole does not.
    pub fn covers(&self, path: &Path, grant: &Path) -> bool {
        let mut beneath_grant = path.ancestors().take_while(|above| *above != grant);
        beneath_grant.any(|above| self.paths.contains(above))
    }

    /// What is hidden inside the folder, relative to it. None of these lies in another.
    pub fn inside(&self, folder: &Path) -> Vec<PathBuf> {
        let suite = self.suite.as_deref().filter(|suite| {
            *suite != folder && suite.starts_with(folder) && !self.covers(suite, folder)
        });
        let (mut found, mut after) = (Vec::from_iter(suite), folder.to_owned());
        while let Some(path) = self
            .paths
            .range::<PathBuf, _>((Bound::Excluded(&after), Bound::Unbounded))
            .next()
            && path.starts_with(folder)
        {
            let top = suite.filter(|suite| path.starts_with(suite));
            if top.is_none() {
                found.push(path);
            }
            after = past(top.unwrap_or(path));
        }
        let relative = found
            .into_iter()
            .filter_map(|path| path.strip_prefix(folder).ok());
        relative.map(Path::to_owned).collect()
    }

    /// The suite and what is shown of it, if the grant reaches that.
    pub fn suite_under(&self, grant: &Path) -> Option<(&Path, &[PathBuf])> {
        let suite = self.suite.as_deref()?;
        (suite.starts_with(grant) && !self.covers(suite, grant)).then_some((suite, &self.shown))
    }
}

/// Sorts after all that lies in the folder, and before its next sibling.
fn past(folder: &Path) -> PathBuf {
    let mut name = folder.as_os_str().to_owned();
    name.push("\0");
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_topmost_paths_are_listed_and_the_suite_is_one() {
        let mut hidden = HiddenPaths::default();
        let paths = [
            "/p/cases/a/tests",
            "/p/cases/b",
            "/p/cases-old",
            "/p/out",
            "/p/out/1",
            "/p/out.resume",
            "/q",
        ];
        hidden.hide(paths.map(PathBuf::from));
        hidden.hide_suite("/p/cases".into());
        let inside = |folder: &str| hidden.inside(folder.as_ref());
        assert_eq!(
            inside("/p"),
            ["cases", "cases-old", "out", "out.resume"].map(PathBuf::from)
        );
        assert_eq!(inside("/p/cases"), ["a/tests", "b"].map(PathBuf::from));
        assert_eq!(inside("/p/out"), [PathBuf::from("1")]);
        assert!(inside("/q").is_empty());
    }
}
