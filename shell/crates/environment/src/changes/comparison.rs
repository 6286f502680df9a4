//! Opens a container's workspace beside what it started from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::Deadline;

use super::repository::Repository;
use super::upper::Upper;
use super::version::{Entry, Sides, Version};
use crate::container::Container;
use crate::filling::mode_over;
use crate::layout;
use crate::workspace::Workspace;

/// The workspace as it was, and as it is.
pub struct Comparison<'a> {
    pub tops: Sides<Dir>,
    /// Whether it started from a folder of this machine, and not from an image.
    pub was_users: bool,
    pub upper: Option<Upper>,
    pub given: &'a BTreeMap<PathBuf, String>,
    pub hidden: Vec<PathBuf>,
    pub filled_at: SystemTime,
    pub deadline: Deadline,
}

impl<'a> Comparison<'a> {
    pub fn open(
        container: &'a Container,
        filled_at: SystemTime,
        deadline: Deadline,
    ) -> Option<Self> {
        let (blueprint, workdir) = (&container.blueprint, container.workdir());
        let on_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
        let after = match container.namespaces() {
            Some(_) => container.folder_to_read(&workdir, deadline).ok()?,
            None => on_host(&blueprint.host_workspace()).ok()?,
        };
        let (before, hidden) = match blueprint.spec.workspace.as_ref().map(Workspace::path) {
            Some(workspace) => (on_host(workspace).ok(), blueprint.view.hidden_in(workspace)),
            None => {
                // We put these into an image ourselves.
                let own =
                    layout::generated_files(blueprint, &blueprint.user(&container.phase.actor))
                        .into_iter()
                        .map(|(path, _)| path)
                        .chain([layout::MOUNT_TABLE.into()]);
                let own = own.filter_map(|path| Some(path.strip_prefix(&workdir).ok()?.to_owned()));
                (container.folder_of_image(&workdir), own.collect())
            }
        };
        Some(Self {
            upper: match blueprint.spec.workspace {
                Some(_) => None,
                None => Upper::of_workdir(container, &after, deadline),
            },
            tops: [before, Some(after)],
            was_users: blueprint.spec.workspace.is_some(),
            given: &blueprint.spec.files,
            hidden,
            filled_at,
            deadline,
        })
    }

    /// The repository that a patch is for.
    pub fn repository(&self) -> Option<Repository> {
        Repository::of(self.tops[0].as_ref()?, self.was_users)
    }

    /// Lends `read` a file's two versions. No link is followed on the way to it.
    pub fn read<T>(&self, path: &Path, read: impl FnOnce(&Sides<Version>) -> T) -> io::Result<T> {
        let mut opened: Option<Sides<Dir>> = None;
        let mut names = path.iter().map(Path::new);
        let last = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
        for name in names {
            opened = Some(as_folders(&entries(
                opened.as_ref().unwrap_or(&self.tops),
                name,
            )?)?);
        }
        let entries = entries(opened.as_ref().unwrap_or(&self.tops), last)?;
        Ok(read(&self.versions(path, entries)))
    }

    pub fn versions<'v>(
        &'v self,
        path: &Path,
        [before, after]: Sides<Entry<'v>>,
    ) -> Sides<Version<'v>> {
        let old = match self.given.get(path) {
            Some(text) => Some(Version::Given {
                text,
                mode: mode_over(before.as_ref().map(Entry::metadata)),
            }),
            None => before.and_then(Entry::into_version),
        };
        [old, after.and_then(Entry::into_version)]
    }

    /// The names in this folder that are, or lead to, given files.
    pub fn given_under(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let inside = self
            .given
            .range(folder.to_owned()..)
            .map_while(move |(path, _)| path.strip_prefix(folder).ok());
        inside.filter_map(|rest| Some(rest.iter().next()?.to_owned()))
    }
}

pub fn entries<'a>(folders: &'a Sides<Dir>, name: &'a Path) -> io::Result<Sides<Entry<'a>>> {
    let [before, after] = folders.each_ref().map(|it| Entry::find(it.as_ref(), name));
    Ok([before?, after?])
}

pub fn as_folders([before, after]: &Sides<Entry>) -> io::Result<Sides<Dir>> {
    Ok([
        Entry::as_folder(before.as_ref())?,
        Entry::as_folder(after.as_ref())?,
    ])
}
