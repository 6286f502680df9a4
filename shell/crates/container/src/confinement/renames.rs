//! Lets a command rename a folder that came with an overlay's lower layers.
//!
//! The kernel refuses that in a user namespace. So before such a call goes on, the folder is replaced
//! by one in the upper layer, with the same contents, owner, mode, times and attributes. That changes
//! nothing that a path leads to, and the kernel still decides whether the caller may rename it.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::c_long;
use rustix::fs::{
    self, AtFlags, Dir, Gid, Mode, RenameFlags, Stat, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::caller::Caller;
use crate::folders::open_folder;

pub const CALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(not(target_arch = "riscv64"))]
    libc::SYS_renameat,
    libc::SYS_renameat2,
];
const MAX_DEPTH: usize = 256;
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// `overlays` are the devices of the container's writable ones.
pub fn prepare(caller: &Caller, overlays: &[u64]) -> io::Result<()> {
    let (from, to, flags) = match caller.call() {
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, [from, to, ..]) => ((libc::AT_FDCWD, from), (libc::AT_FDCWD, to), 0),
        (call, [from_start, from, to_start, to, flags, _]) => (
            (from_start as i32, from),
            (to_start as i32, to),
            if call == libc::SYS_renameat2 {
                flags as u32
            } else {
                0
            },
        ),
    };
    let locate = |(start, address)| {
        let path = caller.path(address)?;
        let name = CString::new(path.file_name().ok_or(Errno::INVAL)?.as_bytes())?;
        let parent = caller.find(start, path.parent().unwrap_or(Path::new("")), true)?;
        io::Result::Ok((parent, name))
    };
    let flags = RenameFlags::from_bits_retain(flags);
    let exchanged = flags.contains(RenameFlags::EXCHANGE).then_some((to, from));
    for (moved, other) in [(from, to)].into_iter().chain(exchanged) {
        let (parent, name) = locate(moved)?;
        let found = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        if !fs::FileType::from_raw_mode(found.st_mode).is_dir() || !overlays.contains(&found.st_dev)
        {
            continue;
        }
        // A copy would be in vain if the call fails in any case.
        let (target, new_name) = locate(other)?;
        let is_taken = flags.contains(RenameFlags::NOREPLACE)
            && fs::statat(&target, &new_name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
        let (above, user) = (fs::fstat(&parent)?, caller.user()?);
        let may_write = user == 0 || user == above.st_uid || above.st_mode & 0o022 != 0;
        if may_write && !is_taken && fs::fstat(&target)?.st_dev == found.st_dev {
            make_movable(&parent, &name)?;
        }
    }
    Ok(())
}

fn make_movable(parent: &OwnedFd, name: &CStr) -> io::Result<()> {
    // Once it is in the upper layer too, such a folder has one link. So has any on Btrfs.
    let folder = open_folder(parent, name)?;
    fs::fchown(&folder, None, None)?;
    if fs::fstat(&folder)?.st_nlink != 1 {
        return Ok(());
    }
    let spare = spare_name(&fs::fstat(&folder)?)?;
    match fs::renameat_with(parent, name, parent, &spare, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(fs::renameat(parent, &spare, parent, name)?),
        Err(Errno::XDEV) => {
            let links_name = CString::new([spare.as_bytes(), b"-links"].concat())?;
            let links = private_folder(parent, &links_name)?;
            let rebuilt = rebuild(parent, name, &links, 0);
            for name in names_in(&links)? {
                fs::unlinkat(&links, name, AtFlags::empty())?;
            }
            fs::unlinkat(parent, links_name, AtFlags::REMOVEDIR)?;
            rebuilt
        }
        Err(error) => Err(error.into()),
    }
}

fn private_folder(parent: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    let new = open_folder(parent, name)?;
    // A user who has put another folder there could get files that it may not read.
    let made = fs::fstat(&new)?;
    let is_private =
        made.st_uid == rustix::process::geteuid().as_raw() && made.st_mode & 0o077 == 0;
    if !is_private || !names_in(&new)?.is_empty() {
        return Err(Errno::PERM.into());
    }
    Ok(new)
}

fn names_in(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok(names)
}

/// `links` has each file so far that has several names, since the kernel would copy it for each.
fn rebuild(parent: &OwnedFd, name: &CStr, links: &OwnedFd, depth: usize) -> io::Result<()> {
    let old = open_folder(parent, name)?;
    let before = fs::fstat(&old)?;
    let spare = spare_name(&before)?;
    let new = private_folder(parent, &spare)?;
    let rebuilt = move_contents(&old, &new, links, depth)
        .and_then(|()| copy_attributes(&old, &before, &new))
        .and_then(|()| Ok(fs::renameat(parent, &spare, parent, name)?));
    if rebuilt.is_err() {
        move_contents(&new, &old, links, depth)?;
        fs::unlinkat(parent, &spare, AtFlags::REMOVEDIR)?;
    }
    rebuilt
}

fn move_contents(from: &OwnedFd, to: &OwnedFd, links: &OwnedFd, depth: usize) -> io::Result<()> {
    for name in &names_in(from)? {
        let file = fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_linked = file.st_nlink > 1 && !fs::FileType::from_raw_mode(file.st_mode).is_dir();
        let id = is_linked.then(|| format!("{:x}-{:x}", file.st_dev, file.st_ino));
        if let Some(id) = &id
            && fs::linkat(links, id, to, name, AtFlags::empty()).is_ok()
        {
            fs::unlinkat(from, name, AtFlags::empty())?;
            continue;
        }
        match fs::renameat(from, name, to, name) {
            Err(Errno::XDEV) if depth < MAX_DEPTH => {
                rebuild(from, name, links, depth + 1)?;
                fs::renameat(from, name, to, name)?;
            }
            moved => moved?,
        }
        if let Some(id) = &id {
            fs::linkat(to, name, links, id, AtFlags::empty())?;
        }
    }
    Ok(())
}

fn copy_attributes(old: &OwnedFd, before: &Stat, new: &OwnedFd) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(before.st_uid), Gid::from_raw(before.st_gid));
    fs::fchown(new, Some(uid), Some(gid))?;
    let [mut names, mut value] = [0, 0].map(|zero| vec![zero; MAX_ATTRIBUTE_BYTES]);
    let length = fs::flistxattr(old, &mut names[..]).unwrap_or_default();
    for name in names[..length].split(|byte| *byte == 0) {
        if let Ok(length) = fs::fgetxattr(old, name, &mut value[..]) {
            // A security module's label may be its own to give.
            let _ = fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
        }
    }
    fs::fchmod(new, Mode::from_raw_mode(before.st_mode))?;
    let time = |tv_sec, nanoseconds| Timespec {
        tv_sec,
        tv_nsec: nanoseconds as _,
    };
    let times = Timestamps {
        last_access: time(before.st_atime, before.st_atime_nsec),
        last_modification: time(before.st_mtime, before.st_mtime_nsec),
    };
    Ok(fs::futimens(new, &times)?)
}

fn spare_name(folder: &Stat) -> io::Result<CString> {
    Ok(CString::new(format!(".moving-{:x}", folder.st_ino))?)
}
