//! A host path that falls under a grant.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

/// A granted path, split at the grant so that the rest can be opened beneath it.
pub struct Granted {
    pub grant: PathBuf,
    pub rest: PathBuf,
}

impl Granted {
    /// Takes the widest grant, since a command may swap a narrower one that lies inside it for a link.
    pub fn among<'a>(grants: impl Iterator<Item = &'a PathBuf>, path: &Path) -> Option<Self> {
        let grant = grants
            .filter(|grant| path.starts_with(grant))
            .min_by_key(|grant| grant.as_os_str().len())?;
        Some(Self {
            rest: path.strip_prefix(grant).ok()?.to_owned(),
            grant: grant.clone(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.grant.iter().chain(&self.rest).collect()
    }

    /// An open folder, and the path beneath it. A grant may name a file itself.
    pub fn open(&self) -> io::Result<(Dir, PathBuf)> {
        let (folder, name) = match (self.grant.parent(), self.grant.file_name()) {
            (Some(parent), Some(name)) if self.rest == Path::new("") && !self.grant.is_dir() => {
                (parent, name.into())
            }
            _ => (
                self.grant.as_path(),
                Path::new(".").iter().chain(&self.rest).collect(),
            ),
        };
        Ok((
            Dir::open_ambient_dir(folder, cap_std::ambient_authority())?,
            name,
        ))
    }
}
