//! Small system calls that the tiers share.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The limit that this process began with, which commands get. Ask for it before raising that.
pub fn inherited_descriptors() -> Rlimit {
    static LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));
    *LIMIT
}

pub fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(limit.min(getrlimit(resource).current.unwrap_or(limit)));
    Ok(setrlimit(
        resource,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )?)
}

/// Changes a setting that belongs to one of our namespaces. Commands run without it too.
pub fn tune(name: &str, value: impl ToString) -> bool {
    std::fs::write(format!("/proc/sys/{name}"), value.to_string()).is_ok()
}

/// Follows no link such as `/proc/self/exe`, which leads to what only the init process may touch.
pub fn open_plainly(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) {
        0o666
    } else {
        0
    });
    Ok(rustix::fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        mode,
        ResolveFlags::NO_MAGICLINKS,
    )?)
}

/// Grants were resolved at start-up, so a link in one now was planted by an earlier run.
pub fn open_grant(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub fn is_mount_point(folder: impl AsFd, name: &Path) -> bool {
    rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// The path by which this process can name one of its descriptors.
pub fn path_of(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// The result of a raw system call.
pub fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Its first two numbers.
pub fn kernel_version() -> Vec<u32> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release
        .split(['.', '-'])
        .take(2)
        .map_while(|number| number.parse().ok())
        .collect()
}
