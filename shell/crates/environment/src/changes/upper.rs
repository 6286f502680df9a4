//! Tells from an overlay's upper layer which of an image's files may have changed, so that the rest
//! need not be looked at.

use std::path::Path;

use cap_std::fs::{Dir, MetadataExt};
use nexus_base::Deadline;
use nexus_container::open_folder;
use rustix::io::Errno;

use crate::container::Container;

/// A folder of the upper layer. Whatever has no entry in it is as the image has it.
pub struct Upper(pub Dir);

impl Upper {
    /// That of the working folder, which is open as `merged`.
    pub fn of_workdir(container: &Container, merged: &Dir, deadline: Deadline) -> Option<Self> {
        let top = Self(container.namespaces()?.upper.as_ref()?.try_clone().ok()?);
        let root = container.folder_to_read(Path::new("/"), deadline).ok()?;
        let is_in_image = root.dir_metadata().ok()?.dev() == merged.dir_metadata().ok()?.dev();
        let workdir = container.workdir();
        let mut names = workdir
            .strip_prefix("/")
            .ok()
            .filter(|_| is_in_image)?
            .iter();
        names.try_fold(top, |folder, name| folder.inner(name.as_ref()))
    }

    /// `None` unless it is a folder that adds to the image's, and does not replace it.
    pub fn inner(&self, name: &Path) -> Option<Self> {
        let folder = open_folder(&self.0, name).ok()?;
        let mark = rustix::fs::fgetxattr(&folder, "user.overlay.opaque", &mut [0; 1][..]);
        (mark == Err(Errno::NODATA)).then(|| Self(folder.into()))
    }
}
