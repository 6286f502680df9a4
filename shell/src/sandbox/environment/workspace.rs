//! How the operator's folder gets into an environment, and how the final one gets out.

use std::collections::VecDeque;
use std::fs::{self, DirEntry, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use rustix::process::{getegid, geteuid};

use super::copy::{Copier, Origin};
use super::paths::open_beneath;
use super::{Environment, boot_failure};
use crate::deadline::Deadline;
use crate::failure::Failure;
use crate::image::Owners;
use crate::sandbox::keeper::protocol::{HostPath, Opening, Powers, Purpose, User};
use crate::sandbox::{Quota, WORKSPACE_FOLDER};
use crate::{paths, scratch};

/// Up to these, a copy costs little, and has none of an overlay's quirks.
const MAX_COPIED_ENTRIES: usize = 200;
const MAX_COPIED_BYTES: u64 = 2 << 20;
/// To look at all of a large folder would cost much of what an overlay saves.
const MAX_SURVEYED_ENTRIES: usize = 2048;
const KEEPER_PATIENCE: Duration = Duration::from_secs(10);

/// A host folder that runs start from.
#[derive(Clone)]
pub struct Workspace {
    path: PathBuf,
    nature: Arc<OnceLock<Nature>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    /// It is copied, but only once a run does more than read its files.
    Small,
    /// It gets an overlay.
    Large,
    /// It is copied: an overlay cannot change another user's files, and does not show what is
    /// mounted in it.
    Odd,
}

impl Workspace {
    /// A case's own must be known to lie inside the case.
    pub fn at(folder: &Path) -> Self {
        Self {
            path: paths::resolve(folder),
            nature: Arc::default(),
        }
    }

    /// Absolute, with links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn survey(&self, hidden: &[PathBuf]) -> io::Result<Nature> {
        let (top, mut entries, mut bytes) = (self.path.metadata()?, 0, 0);
        let owner = (geteuid().as_raw(), getegid().as_raw());
        for entry in first_entries(&self.path, hidden) {
            let file = entry.metadata()?;
            let is_plain =
                file.is_file() || file.is_symlink() || file.is_dir() && file.dev() == top.dev();
            if !is_plain || (file.uid(), file.gid()) != owner {
                return Ok(Nature::Odd);
            }
            (entries, bytes) = (entries + 1, bytes + file.len());
        }
        let is_large = entries > MAX_COPIED_ENTRIES || bytes > MAX_COPIED_BYTES;
        Ok(if is_large {
            Nature::Large
        } else {
            Nature::Small
        })
    }
}

/// The entries that lie nearest to the top of a folder.
pub fn first_entries(top: &Path, hidden: &[PathBuf]) -> impl Iterator<Item = DirEntry> + use<> {
    let hidden: Vec<_> = hidden.iter().map(|hidden| top.join(hidden)).collect();
    let (mut folders, mut current) = (VecDeque::from([top.to_owned()]), None::<fs::ReadDir>);
    let next = move || loop {
        match current.as_mut().and_then(Iterator::next) {
            Some(Ok(entry)) if hidden.contains(&entry.path()) => {}
            Some(Ok(entry)) => {
                folders.extend(
                    entry
                        .file_type()
                        .is_ok_and(|kind| kind.is_dir())
                        .then(|| entry.path()),
                );
                return Some(entry);
            }
            _ => current = folders.pop_front()?.read_dir().ok(),
        }
    };
    std::iter::from_fn(next).take(MAX_SURVEYED_ENTRIES)
}

impl Environment {
    /// `None` if there is no workspace, or it has been or must be copied.
    fn workspace_nature(&self) -> Option<Nature> {
        if self.has_host_workspace || self.policy.copies_workspace {
            return None;
        }
        let workspace = self.workspace.as_ref()?;
        let survey = || workspace.survey(&self.hidden_in(&workspace.path));
        Some(
            *workspace
                .nature
                .get_or_init(|| survey().unwrap_or(Nature::Odd)),
        )
    }

    pub(super) fn has_workspace_to_overlay(&self) -> bool {
        self.workspace_nature() == Some(Nature::Large)
    }

    /// Opens a file of the operator's folder itself, while a copy would be no different. `None`
    /// leaves the path to the copy, where a link that leads out may mean something else.
    pub(super) fn open_original(&mut self, path: &Path) -> Option<File> {
        let folder = &self.workspace.as_ref()?.path;
        let is_pristine = self.running.is_none()
            && self.given.is_empty()
            && self.workspace_nature() == Some(Nature::Small)
            && self.hidden_in(folder).is_empty();
        if !is_pristine {
            self.original = None;
            return None;
        }
        if self.original.is_none() {
            self.original = Dir::open_ambient_dir(folder, ambient_authority()).ok();
        }
        open_beneath(self.original.as_ref()?, path, Purpose::Read).ok()
    }

    pub(super) fn workspace_to_overlay(&self, user: &User) -> Option<HostPath> {
        let path = self.workspace.as_ref()?.path.clone();
        (owner_on_host(user).is_none() && self.has_workspace_to_overlay()).then(|| HostPath {
            hidden: self.hidden_in(&path),
            path,
        })
    }

    /// Makes the session's `files/`, for tools that work on the host.
    pub(super) fn make_host_workspace(&mut self, deadline: Deadline) -> io::Result<PathBuf> {
        let path = self.session.join(WORKSPACE_FOLDER);
        if !self.has_host_workspace {
            fs::create_dir_all(&path)?;
            let folder = Dir::open_ambient_dir(&path, ambient_authority())?;
            let copied = self.copy_in(&folder, None, deadline);
            copied
                .inspect_err(|_| scratch::remove(&path))
                .map_err(|(path, error)| uncopyable(&path, &error))?;
            self.lay_given(&folder, None)?;
            self.has_host_workspace = true;
        }
        Ok(path)
    }

    pub(super) fn fill_workspace(
        &mut self,
        folder: OwnedFd,
        user: &User,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        self.copy_in(&Dir::from(folder), owner_on_host(user), deadline)
            .map_err(|(path, error)| match error.kind() {
                io::ErrorKind::StorageFull => boot_failure(&format!(
                    "the workspace does not fit in {}",
                    self.policy.quotas.name(Quota::Disk)
                )),
                _ => uncopyable(&path, &error),
            })
    }

    /// An error comes with the path that it is about.
    fn copy_in(
        &mut self,
        target: &Dir,
        owner: Option<(u32, u32)>,
        deadline: Deadline,
    ) -> Result<(), (PathBuf, io::Error)> {
        let source = match &self.workspace {
            // The file tools have begun there.
            _ if self.has_host_workspace => self.session.join(WORKSPACE_FOLDER),
            Some(workspace) => workspace.path.clone(),
            None => return Ok(()),
        };
        let mut copier = Copier::new(
            Origin::Operator {
                hidden: self.hidden_in(&source),
                owner,
                deadline,
            },
            target,
        );
        let copied = Dir::open_ambient_dir(&source, ambient_authority())
            .and_then(|source| copier.copy(&source));
        let skipped = copier.skipped.iter().map(|(path, cause)| {
            format!(
                "--workspace: skipped {}, {cause}",
                source.join(path).display()
            )
        });
        self.warnings.extend(skipped);
        copied.map_err(|error| (source.join(copier.at), error))
    }

    /// Leaves the workspace, as it now is, in the session's `files/`. Gives what is missing there.
    pub fn keep_workspace(&mut self) -> io::Result<Vec<String>> {
        let Some((keeper, places)) = self.namespaces() else {
            self.make_host_workspace(Deadline::despite_signals(Duration::MAX))?;
            return Ok(std::mem::take(&mut self.warnings));
        };
        let opening = Opening {
            path: places.workdir.clone(),
            purpose: Purpose::List,
            within: vec!["/".into()],
        };
        let source = keeper.open(opening, Deadline::despite_signals(KEEPER_PATIENCE))?;
        let path = self.session.join(WORKSPACE_FOLDER);
        let partial = path.with_extension("partial");
        fs::create_dir(&partial)?;
        let target = Dir::open_ambient_dir(&partial, ambient_authority())?;
        let mut copier = Copier::new(Origin::Agent, &target);
        copier.copy(&Dir::from(source))?;
        scratch::remove(&path);
        fs::rename(partial, path)?;
        Ok(copier
            .skipped
            .iter()
            .map(|(path, cause)| format!("{WORKSPACE_FOLDER}/ lacks {}, {cause}", path.display()))
            .collect())
    }
}

/// The host's ids for the image's user, unless they are ours.
pub(super) fn owner_on_host(user: &User) -> Option<(u32, u32)> {
    (user.powers == Powers::Container && (user.uid, user.gid) != (0, 0))
        .then(|| (Owners::on_host(user.uid), Owners::on_host(user.gid)))
}

fn uncopyable(path: &Path, error: &io::Error) -> Failure {
    let what = format!("--workspace: cannot copy {}", path.display());
    Failure::check_host(&what, error)
        .err()
        .unwrap_or_else(|| boot_failure(&format!("{what}: {error}")))
}
