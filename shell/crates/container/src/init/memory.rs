//! Where a run's memory is, as `/proc` tells it.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::processes::{MEMORY_FILE, Process};

/// Pages of files on disk are left out, since the kernel can drop them.
pub fn share_of_memory(process: &Process, in_files: u64) -> u64 {
    if process.is_zombie {
        return 0;
    }
    let summary =
        fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)).unwrap_or_default();
    let bytes = |name: &str| {
        let kibibytes = summary.lines().find_map(|line| line.strip_prefix(name))?;
        Some(kibibytes.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    // A memory file that is mapped shows in both figures.
    let shared = bytes("Pss_Shmem:").unwrap_or_default().max(in_files);
    bytes("Pss_Anon:").unwrap_or(process.resident_bytes) + shared
}

/// What `memfd_create` holds lies on no disk of ours, and need not be mapped.
pub fn bytes_in_memory_files(process: &Process, seen: &mut HashSet<u64>) -> u64 {
    process
        .open_files(|name| name.starts_with(MEMORY_FILE))
        .filter(|file| seen.insert(file.ino()))
        .map(|file| file.blocks() * 512)
        .sum()
}

/// System V shared memory, which outlasts the processes that use it.
pub struct Segment {
    id: i32,
    pub bytes: u64,
}

impl Segment {
    /// The segments that no process has attached.
    pub fn detached() -> Vec<Self> {
        let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
        let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, id, _, _, _, _, "0", .., resident, _swapped] => Some(Self {
                id: id.parse().ok()?,
                bytes: resident.parse().ok()?,
            }),
            _ => None,
        };
        table.lines().filter_map(parse).collect()
    }

    pub fn free(&self) {
        // SAFETY: with this request the call takes no structure, and touches no memory.
        unsafe { libc::shmctl(self.id, libc::IPC_RMID, std::ptr::null_mut()) };
    }
}
