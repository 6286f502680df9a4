//! Mounts as descriptors, which are made in one place and attached in another.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attributes, MoveMountFlags, OpenTreeFlags,
};

use super::calls::checked;

/// An option with an empty value is a switch.
pub fn new_mount(
    kind: &str,
    options: &[(&str, &str)],
    attributes: Attributes,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for &(name, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, name)?,
            _ => mount::fsconfig_set_string(&context, name, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    let flags = FsMountFlags::FSMOUNT_CLOEXEC;
    Ok(mount::fsmount(&context, flags, attributes)?)
}

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

pub fn copy_of(source: &OwnedFd, attributes: Attributes) -> io::Result<OwnedFd> {
    let copy = mount::open_tree(source, "", COPY | OpenTreeFlags::AT_EMPTY_PATH)?;
    restrict(&copy, attributes, libc::AT_RECURSIVE).map(|()| copy)
}

pub fn copy_of_path(source: &Path, attributes: Attributes) -> io::Result<OwnedFd> {
    let copy = mount::open_tree(CWD, source, COPY)?;
    restrict(&copy, attributes, libc::AT_RECURSIVE).map(|()| copy)
}

pub fn restrict(mount: &OwnedFd, attributes: Attributes, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the call reads an empty string, and a structure of the size that it is told.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags | libc::AT_EMPTY_PATH,
            &change,
            size_of_val(&change),
        )
    })
    .map(drop)
}

pub fn attach(mount: &OwnedFd, target: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(mount::move_mount(mount, "", CWD, target, flags)?)
}

pub fn attach_to(mount: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", target, "", flags)?)
}
