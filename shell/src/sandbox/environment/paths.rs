//! What a file tool's path means: the same as to a command. Under namespaces the keeper opens it.
//! On the host it is opened beneath a grant or one of the session's folders, so no link leads out.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use super::layout::{self, Places};
use super::{Environment, Keeper, boot_failure};
use crate::deadline::Deadline;
use crate::effects::commands::Tier;
use crate::effects::files::{RootId, WORKSPACE};
use crate::paths;
use crate::sandbox::grants::Granted;
use crate::sandbox::keeper::protocol::{Opening, Purpose};
use crate::sandbox::{Quota, disk};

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

impl Environment {
    pub(super) fn namespaces(&self) -> Option<(&Keeper, &Places)> {
        let running = self.running.as_ref()?;
        Some((&running.keeper, running.places.as_ref()?))
    }

    /// Starts the namespaces, if this run is to have them and they would make a difference.
    fn enter_if_needed(&mut self, has_absolute_path: bool, deadline: Deadline) -> io::Result<()> {
        if self.session == Path::new("") {
            return Err(io::Error::other("no such folder is open"));
        }
        let is_required = self.policy.flag_that_needs_namespaces().is_some();
        if is_required
            || has_absolute_path
            || self.tier.is_some()
            || self.has_workspace_to_overlay()
        {
            match self.choose_tier(deadline)? {
                Ok(Tier::Namespaces) => drop(self.keeper(deadline)?),
                Err(cause) if is_required => return Err(boot_failure(&cause).into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// The folder as commands name it.
    pub(in crate::sandbox) fn path_of(
        &mut self,
        root: RootId,
        deadline: Deadline,
    ) -> io::Result<PathBuf> {
        if root != WORKSPACE {
            return self.root(root).map(|root| root.path.clone());
        }
        self.enter_if_needed(false, deadline)?;
        match self.namespaces() {
            Some((_, places)) => Ok(places.workdir.clone()),
            None => self.make_host_workspace(deadline),
        }
    }

    fn root(&self, root: RootId) -> io::Result<&Root> {
        (root as usize)
            .checked_sub(1)
            .and_then(|index| self.roots.get(index))
            .ok_or_else(|| io::Error::other("no such folder is open"))
    }

    /// Fails for all but a host folder that was opened to be written.
    pub(in crate::sandbox) fn require_writable(&self, root: RootId) -> io::Result<()> {
        self.root(root)?
            .writable
            .then_some(())
            .ok_or_else(read_only)
    }

    /// The absolute path, if the file tools are to take it as a command would.
    pub(in crate::sandbox) fn locate(
        &mut self,
        root: RootId,
        path: &Path,
        deadline: Deadline,
    ) -> io::Result<Option<PathBuf>> {
        self.enter_if_needed(path.is_absolute(), deadline)?;
        let path = self.path_of(root, deadline)?.join(path);
        let normal = paths::normalise(&path);
        Ok(self
            .reach()
            .iter()
            .any(|place| normal.starts_with(place))
            .then_some(path))
    }

    /// Where the file tools work. Commands also see the system's folders.
    fn reach(&self) -> Vec<PathBuf> {
        let mut reach: Vec<_> = match self.namespaces() {
            Some(_) if self.policy.image.is_some() => vec!["/".into()],
            Some((_, places)) => [&places.workdir]
                .into_iter()
                .chain(&places.own_path)
                .cloned()
                .chain([layout::TEMP, layout::HOME, "/dev/shm"].map(PathBuf::from))
                .collect(),
            None => self.own_host_folders(),
        };
        reach.extend(self.granted(false).cloned());
        reach
    }

    /// Under `--allow-all`, that is what the operator or the config has named.
    fn granted(&self, writable: bool) -> impl Iterator<Item = &PathBuf> {
        let roots = self
            .roots
            .iter()
            .filter(move |root| self.policy.allow_all && root.writable >= writable);
        self.policy
            .path_grants(writable)
            .chain(roots.map(|root| &root.path))
    }

    pub(in crate::sandbox) fn open(
        &mut self,
        root: RootId,
        path: &Path,
        purpose: Purpose,
        deadline: Deadline,
    ) -> io::Result<Opened> {
        let writes = purpose == Purpose::Write;
        if root != WORKSPACE && writes {
            self.require_writable(root)?;
        }
        if root == WORKSPACE && purpose == Purpose::Read {
            self.enter_if_needed(false, deadline)?;
            if let Some(file) = self.open_original(path) {
                let hidden = Vec::new();
                return Ok(Opened { file, hidden });
            }
        }
        let (folder, is_in_named_folder) = (
            self.path_of(root, deadline)?,
            root != WORKSPACE && path.is_relative(),
        );
        // A config that names a folder narrows the tools to it.
        let within = if is_in_named_folder {
            vec![folder.clone()]
        } else {
            self.reach()
        };
        let opening = Opening {
            path: folder.join(path),
            purpose,
            within,
        };
        // Under `--allow-all`, a folder that was opened after the start is not mounted.
        let may_be_unmounted = is_in_named_folder && self.policy.allow_all;
        match self.namespaces() {
            Some((keeper, _)) if !may_be_unmounted => Ok(Opened {
                file: keeper.open(opening, deadline)?.into(),
                hidden: Vec::new(),
            }),
            _ => self.open_on_host(&opening.destination()?, purpose),
        }
    }

    fn open_on_host(&self, path: &Path, purpose: Purpose) -> io::Result<Opened> {
        let (own, writes) = (self.own_host_folders(), purpose == Purpose::Write);
        let granted =
            Granted::among(own.iter().chain(self.granted(writes)), path).ok_or_else(read_only)?;
        if !own.iter().any(|folder| path.starts_with(folder)) {
            self.require_visible(&granted)?;
        }
        if writes && granted.rest != Path::new("") {
            std::fs::create_dir_all(&granted.grant)?;
        }
        Ok(Opened {
            file: open_granted(&granted, purpose)?,
            hidden: self.hidden_in(path),
        })
    }

    pub(in crate::sandbox) fn require_visible(&self, granted: &Granted) -> io::Result<()> {
        let path = granted.path();
        let narrowest = self
            .policy
            .path_grants(false)
            .filter(|grant| path.starts_with(grant))
            .max_by_key(|grant| grant.as_os_str().len());
        let grant = narrowest.unwrap_or(&granted.grant);
        let sessions = &self.sessions_folder;
        let is_in_sessions =
            sessions != grant && sessions.starts_with(grant) && path.starts_with(sessions);
        if is_in_sessions || self.policy.hidden.covers(&path, grant) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(())
    }

    /// Whether a host disk that commands write to is full, which is no fault of theirs.
    pub(in crate::sandbox) fn is_host_disk_full(&self) -> bool {
        let session = self.namespaces().is_none().then_some(&self.session);
        self.policy
            .write
            .iter()
            .chain(session)
            .any(|folder| disk::is_full(folder))
    }

    /// The quota, if that is what a full disk must mean.
    pub(in crate::sandbox) fn disk_quota(&self) -> Option<String> {
        (self.namespaces().is_some() && !self.is_host_disk_full())
            .then(|| self.policy.quotas.name(Quota::Disk))
    }

    pub(in crate::sandbox) fn blame_disk_quota(&self, error: io::Error) -> io::Error {
        match (error.kind(), self.disk_quota()) {
            (io::ErrorKind::StorageFull, Some(quota)) => {
                io::Error::other(format!("{quota} is used up"))
            }
            _ => error,
        }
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
pub(super) fn open_beneath(folder: &Dir, path: &Path, purpose: Purpose) -> io::Result<File> {
    let mut options = OpenOptions::new();
    match purpose {
        Purpose::List | Purpose::Upload => {
            return folder.open_dir(path).map(Dir::into_std_file);
        }
        Purpose::Read => options.read(true),
        Purpose::Write => {
            path.parent()
                .filter(|parent| *parent != Path::new(""))
                .map(|parent| folder.create_dir_all(parent))
                .transpose()?;
            options.write(true).create(true)
        }
    };
    Ok(folder
        .open_with(
            path,
            options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY),
        )?
        .into_std())
}
