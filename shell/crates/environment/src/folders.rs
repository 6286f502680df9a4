//! What the shell itself does to the files in a container's namespaces.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, Permissions, PermissionsExt};
use glob::Pattern;
use nexus_base::{Deadline, scratch};
use nexus_container::protocol::Purpose;

use crate::container::{Container, TIMEOUT};
use crate::copy::{Copier, Origin, replacing};

const MAX_LINKS: usize = 40;

impl Container {
    /// Works on the container's files with the rights of its root, whoever owns them.
    pub fn as_root<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.blueprint.as_root(work)
    }

    /// A folder, which is created if it is missing.
    pub fn folder_to_fill(&mut self, path: &Path) -> io::Result<Dir> {
        let deadline = Deadline::after(TIMEOUT);
        self.init(deadline)?
            .open_folder(path, Purpose::Upload, deadline)
    }

    /// A folder as it now is, if this phase's user may list it.
    pub fn folder_to_read(&self, path: &Path, deadline: Deadline) -> io::Result<Dir> {
        let namespaces = self.namespaces().ok_or(io::ErrorKind::NotFound)?;
        namespaces.init.open_folder(path, Purpose::List, deadline)
    }

    /// A folder as the image has it.
    pub(crate) fn folder_of_image(&self, path: &Path) -> Option<Dir> {
        let root = self.namespaces()?.image.as_ref()?;
        root.open_dir(Path::new(".").join(path.strip_prefix("/").ok()?))
            .ok()
    }

    /// Copies a folder's contents, for this phase's user to own.
    pub fn copy(&self, source: &Dir, target: &Dir) -> io::Result<()> {
        let origin = Origin::Operator {
            hidden: Vec::new(),
            owner: self.blueprint.owner_on_host(&self.phase.actor),
            deadline: Deadline::after(TIMEOUT),
        };
        self.as_root(|| Copier::new(origin, target).copy(source))
    }

    /// Copies what commands left in a folder, as for an artifact.
    pub fn copy_left(&self, source: &Dir, target: &Dir, excluded: &[Pattern]) -> io::Result<()> {
        let here = Path::new(".");
        self.as_root(|| {
            Copier::new(Origin::Agent, target).copy_artifact((source, here), here, excluded)
        })
    }

    /// Makes a folder that any user may write.
    pub fn share_folder(&mut self, path: &Path) -> io::Result<()> {
        let folder = self.folder_to_fill(path)?;
        self.as_root(|| folder.set_permissions(".", Permissions::from_mode(0o777)))
    }

    pub fn empty_folder(&mut self, path: &Path) -> io::Result<()> {
        let folder = self.folder_to_fill(path)?;
        self.as_root(|| scratch::empty(&folder))
    }

    pub fn put_file(&mut self, folder: &Path, name: &str, text: &str, mode: u32) -> io::Result<()> {
        let folder = self.folder_to_fill(folder)?;
        self.as_root(|| {
            let create = || folder.open_with(name, OpenOptions::new().write(true).create_new(true));
            let mut file = replacing(&folder, name.as_ref(), create)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            // A part would only take the room that the tests need.
            file.write_all(text.as_bytes())
                .inspect_err(|_| drop(folder.remove_file(name)))
        })
    }

    pub fn has(&self, path: &Path) -> bool {
        self.follow(path)
            .is_ok_and(|(folder, name)| folder.exists(name))
    }

    /// The folder and the name that a path leads to, with links followed inside the container. The path
    /// is a task's own, and may lie anywhere. A link may be the agent's, so it leads only where this
    /// phase's user could go.
    pub fn follow(&self, path: &Path) -> io::Result<(Dir, PathBuf)> {
        let init = &self.namespaces().ok_or(io::ErrorKind::NotFound)?.init;
        let mut path = path.to_owned();
        for links in 0..MAX_LINKS {
            let (parent, name) = path
                .parent()
                .zip(path.file_name())
                .ok_or(io::ErrorKind::NotFound)?;
            let deadline = Deadline::after(TIMEOUT);
            let folder = match self.folder_to_read(parent, deadline) {
                Err(_) if links == 0 => init.open_folder(parent, Purpose::Download, deadline)?,
                opened => opened?,
            };
            match self.as_root(|| folder.read_link_contents(name)) {
                Ok(target) => path = parent.join(target),
                Err(_) => {
                    if links > 0 {
                        init.open_folder(&path, Purpose::Read, deadline)?;
                    }
                    return Ok((folder, name.into()));
                }
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}
