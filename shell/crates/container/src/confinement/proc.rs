//! A writable `/proc`. A process may write its own files there, and nothing of the machine's.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags};

use super::mount_calls::{attach, copy_of_path};
use super::mount_plan::READ_ONLY;
use crate::processes::parse_pid;
use crate::protocol::LOG_FILE;

/// Fills a folder that is to stand for the init process's descriptors. Gives the pipe that is its
/// stdout and its stderr there.
pub fn make_log(folder: &Path) -> io::Result<OwnedFd> {
    let pipe = folder.join("1");
    rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::from_raw_mode(0o622), 0)?;
    symlink("/dev/null", folder.join("0"))?;
    symlink("1", folder.join("2"))?;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(pipe, flags, Mode::empty())?)
}

/// `folder` is the mount of what [`make_log`] filled.
pub fn place_log(folder: &OwnedFd) -> io::Result<()> {
    attach(folder, &Path::new(LOG_FILE).with_file_name(""))
}

pub fn freeze_the_machines_entries() -> io::Result<()> {
    let freeze = |path: &Path| attach(&copy_of_path(path, READ_ONLY)?, path);
    // The machine's root owns the machine's entries. It could write some, and change the mode of
    // any, for every process on the host.
    if fs::metadata("/proc")?.uid() == rustix::process::geteuid().as_raw() {
        for entry in fs::read_dir("/proc")? {
            let entry = entry?;
            let is_process = entry.file_name().to_str().and_then(parse_pid).is_some();
            if !is_process && !entry.file_type()?.is_symlink() {
                freeze(&entry.path())?;
            }
        }
    } else {
        freeze("/proc/sys".as_ref())?;
    }
    Ok(())
}
