//! The host's disks: whether one can take what trials write, and whether one is full.

use std::io;
use std::path::Path;

use nexus_image::Cache;

/// A command that met a full disk may have removed what it had half written.
const SPARE_BYTES: u64 = 256 << 20;
/// What is left free for everything else, since a quota is only polled.
const RESERVED_BYTES: u64 = 2 << 30;
/// The file systems that can be an overlay's upper layer: ext4, XFS, Btrfs, F2FS and bcachefs.
const FIT_FILE_SYSTEMS: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0xCA45_1A4E];

/// The bytes that the cache's disk has for trials. The error says why it takes none.
pub(crate) fn room_for_writes(cache: &Cache) -> Result<u64, String> {
    let folder = cache.own_folder().map_err(|error| format!("{error:#}"))?;
    let facts =
        rustix::fs::statfs(&folder).and_then(|kind| Ok((kind, rustix::fs::statvfs(&folder)?)));
    let (kind, disk) = facts.map_err(|error| error.to_string())?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let flaw = if !FIT_FILE_SYSTEMS.contains(&(kind.f_type as u32)) {
        "is not on ext4, XFS, Btrfs, F2FS or bcachefs"
    } else if runs_no_programs(disk.f_flag)
        || rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).is_err()
    {
        "is mounted read-only or noexec"
    } else if free < 2 * RESERVED_BYTES {
        "has under 4 GiB free"
    } else {
        return Ok(free - RESERVED_BYTES);
    };
    Err(format!("{} {flaw}", cache.path().display()))
}

fn runs_no_programs(flags: rustix::fs::StatVfsMountFlags) -> bool {
    const ST_NOEXEC: u64 = 8;
    flags.bits() & ST_NOEXEC != 0
}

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
