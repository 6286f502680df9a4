//! Overlay file systems, and the marks in their layers.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags};

use super::calls::kernel_version;

/// The first kernel that reads a whiteout from a file's attributes.
const FIRST_KERNEL_WITH_PLAIN_WHITEOUTS: [u32; 2] = [6, 8];

/// Mounts these layers, the topmost first. `writes` is an upper folder and a work folder. All
/// paths are absolute.
pub fn mount(layers: &[OwnedFd], writes: Option<[&Path; 2]>, target: &Path) -> io::Result<()> {
    let numbers = Vec::from_iter(layers.iter().map(|it| it.as_raw_fd().to_string()));
    // Without `xino`, a file is on another device than its folder, and `du -x` passes it over.
    let mut options = format!("lowerdir={},userxattr,xino=on", numbers.join(":"));
    if let Some([upper, work]) = writes.map(|folders| folders.map(Path::display)) {
        // Nothing there outlives the run, so it need never reach the disk.
        options += &format!(",upperdir={upper},workdir={work},volatile");
    }
    // `fsconfig` takes only 255 bytes, and this call a page: enough for 500 layers by their numbers.
    let (options, here) = (std::ffi::CString::new(options)?, File::open(".")?);
    std::env::set_current_dir("/proc/self/fd")?;
    let mounted = mount::mount("overlay", target, "overlay", MountFlags::NODEV, &*options);
    rustix::process::fchdir(here)?;
    Ok(mounted?)
}

/// Marks a path in a layer as removed from those below.
pub fn white_out(path: &Path) -> io::Result<()> {
    match rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0) {
        // The layer itself lies on an overlay, as it does inside Docker.
        Err(Errno::PERM) if kernel_version() >= FIRST_KERNEL_WITH_PLAIN_WHITEOUTS.to_vec() => {
            let (flags, folder) = (XattrFlags::empty(), path.with_file_name(""));
            rustix::fs::fsetxattr(File::create_new(path)?, "user.overlay.whiteout", b"", flags)?;
            Ok(rustix::fs::setxattr(
                folder,
                "user.overlay.opaque",
                b"x",
                flags,
            )?)
        }
        made => Ok(made?),
    }
}
