//! The changes in a container that the operator accepts from an agent, by `--trust-change`.

use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct Trusted(pub Vec<PathBuf>);

impl Trusted {
    /// A folder covers all that is in it. A relative path matches from any folder down.
    pub fn covers(&self, path: impl AsRef<Path>) -> bool {
        let is_named = |it: &Path| self.0.iter().any(|trusted| it.ends_with(trusted));
        path.as_ref().ancestors().any(is_named)
    }
}
