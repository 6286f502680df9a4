//! Holds folders in their places.

use std::path::Path;
use std::{fs, io};

use rustix::fs::CWD;
use rustix::mount::MountAttrFlags as Attributes;

use super::calls::{is_mount_point, open_grant};
use super::mount_calls::{attach_to, copy_of};

/// Makes a mount point of the folder, and of each above it, so that no command can remove or rename it.
pub fn pin(path: &Path) -> io::Result<()> {
    let from_the_top: Vec<_> = path.ancestors().collect();
    for folder in from_the_top.into_iter().rev().skip(1) {
        if !is_mount_point(CWD, folder) {
            drop(fs::remove_file(folder));
            drop(fs::create_dir(folder));
            let found = open_grant(folder)?;
            attach_to(&copy_of(&found, Attributes::empty())?, &found)?;
            // This waits for the parent's lock, and so for any rename that has already begun.
            drop(fs::create_dir(folder));
        }
        if !is_mount_point(CWD, folder) {
            return Err(io::Error::other("it was moved meanwhile"));
        }
    }
    Ok(())
}
