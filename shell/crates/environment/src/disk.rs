//! Whether one of the host's disks is full.

use std::io;
use std::path::Path;

/// A command that met a full disk may have removed what it had half written.
const SPARE_BYTES: u64 = 256 << 20;

pub fn is_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        let counts_files = disk.f_files > 0;
        // A small one, such as a container's `/dev/shm`, never has that much to spare.
        let is_mostly_used = disk.f_bavail < disk.f_blocks / 2;
        is_mostly_used && disk.f_bavail.saturating_mul(disk.f_frsize) < SPARE_BYTES
            || counts_files && disk.f_favail == 0
    })
}

/// Names the quota in place of a full disk, if there is one to blame.
pub fn blame_quota(error: io::Error, quota: Option<String>) -> io::Error {
    match (error.kind(), quota) {
        (io::ErrorKind::StorageFull, Some(quota)) => {
            io::Error::other(format!("{quota} is used up"))
        }
        _ => error,
    }
}
