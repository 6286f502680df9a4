//! What a run can see of the host: its grants, less what is hidden. A host path is opened beneath a
//! grant, so no link leads out.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use nexus_container::protocol::{Opening, Purpose};
use nexus_grants::{Granted, Grants, HiddenPaths};
use nexus_record::effects::files::RootId;

use crate::spec::ContainerSpec;

/// A host path that is in a run's reach.
#[derive(Clone)]
pub struct Root {
    pub path: PathBuf,
    pub writable: bool,
}

pub struct Opened {
    pub file: File,
    /// What a listing of it must leave out.
    pub hidden: Vec<PathBuf>,
}

pub struct HostView {
    pub grants: Arc<Grants>,
    pub(crate) hidden: HiddenPaths,
    withheld_variables: Vec<String>,
    /// The folder that holds this run's folder, and others like it.
    sessions: Option<PathBuf>,
    /// The host folders that the config has opened.
    pub roots: Vec<Root>,
}

impl HostView {
    pub fn new(grants: Arc<Grants>, spec: &ContainerSpec, sessions: Option<PathBuf>) -> Self {
        let (hidden, withheld_variables) = (spec.hidden.clone(), spec.withheld_variables.clone());
        Self {
            grants,
            hidden,
            withheld_variables,
            sessions,
            roots: Vec::new(),
        }
    }

    /// Whether `--allow-env` passes this variable to every command.
    pub fn passes_variable(&self, name: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|other| other == name);
        is_among(&self.grants.command_variables) && !is_among(&self.withheld_variables)
    }

    pub fn root(&self, root: RootId) -> io::Result<&Root> {
        let found = (root as usize)
            .checked_sub(1)
            .and_then(|index| self.roots.get(index));
        found.ok_or_else(|| io::Error::other("no such folder is open"))
    }

    /// Fails for all but a host folder that was opened to be written.
    pub fn require_writable(&self, root: RootId) -> io::Result<()> {
        self.root(root)?
            .writable
            .then_some(())
            .ok_or_else(read_only)
    }

    /// The granted paths. Under `--allow-all`, those are what the operator or the config has named.
    pub(crate) fn granted(&self, writable: bool) -> impl Iterator<Item = &PathBuf> {
        let roots = self
            .roots
            .iter()
            .filter(move |root| self.grants.allow_all && root.writable >= writable);
        self.grants
            .path_grants(writable)
            .chain(roots.map(|root| &root.path))
    }

    /// What no agent may see inside this host folder, relative to it.
    pub fn hidden_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut hidden = self.hidden.inside(folder);
        if let Some(Ok(sessions)) = self.sessions.as_ref().map(|it| it.strip_prefix(folder))
            && sessions != ""
            && !hidden.iter().any(|other| sessions.starts_with(other))
        {
            hidden.push(sessions.to_owned());
        }
        hidden
    }

    pub fn require_visible(&self, granted: &Granted) -> io::Result<()> {
        let path = granted.path();
        let covering = self
            .grants
            .path_grants(false)
            .filter(|grant| path.starts_with(grant));
        let grant = covering
            .max_by_key(|grant| grant.as_os_str().len())
            .unwrap_or(&granted.grant);
        let is_in_sessions = self.sessions.as_ref().is_some_and(|sessions| {
            sessions != grant && sessions.starts_with(grant) && path.starts_with(sessions)
        });
        if is_in_sessions || self.hidden.covers(&path, grant) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(())
    }

    /// Opens a path in a folder that the config has named, which narrows the tools to it.
    pub fn open_in_root(&self, root: RootId, path: &Path, purpose: Purpose) -> io::Result<Opened> {
        let folder = &self.root(root)?.path;
        self.open(
            &Opening {
                path: folder.join(path),
                purpose,
                within: vec![folder.clone()],
            },
            &[],
        )
    }

    /// Opens a path on the host. `own` are the folders of the run's that are its agent's.
    pub(crate) fn open(&self, opening: &Opening, own: &[PathBuf]) -> io::Result<Opened> {
        let (path, writes) = (opening.destination()?, opening.purpose == Purpose::Write);
        let granted =
            Granted::among(own.iter().chain(self.granted(writes)), &path).ok_or_else(read_only)?;
        if !own.iter().any(|folder| path.starts_with(folder)) {
            self.require_visible(&granted)?;
        }
        if writes && granted.rest != Path::new("") {
            fs::create_dir_all(&granted.grant)?;
        }
        Ok(Opened {
            file: open_granted(&granted, opening.purpose)?,
            hidden: self.hidden_in(&path),
        })
    }
}

fn read_only() -> io::Error {
    io::Error::other("the folder is read-only")
}

pub fn open_granted(granted: &Granted, purpose: Purpose) -> io::Result<File> {
    let (folder, path) = granted.open()?;
    open_beneath(&folder, &path, purpose)
}

/// Opening does not block, even on a pipe.
pub fn open_beneath(folder: &Dir, path: &Path, purpose: Purpose) -> io::Result<File> {
    let mut options = OpenOptions::new();
    match purpose {
        Purpose::List | Purpose::Upload | Purpose::Download => {
            return folder.open_dir(path).map(Dir::into_std_file);
        }
        Purpose::Read => options.read(true),
        Purpose::Write => {
            path.parent()
                .filter(|parent| parent.file_name().is_some())
                .map(|parent| folder.create_dir_all(parent))
                .transpose()?;
            options.write(true).create(true)
        }
    };
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    Ok(folder.open_with(path, &options)?.into_std())
}
