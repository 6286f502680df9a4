//! Tells when a command failed because the machine had run out of something. A command can print
//! anything, so its words only say where to look, and the machine itself is then asked.

use std::io;
use std::sync::RwLock;

use nexus_base::Failure;
use nexus_container::confinement::inherited_descriptors;
use nexus_container::protocol::MAX_FILE_BYTES;
use nexus_record::effects::commands::{CommandOutput, CommandStatus};
use rustix::process::{Resource, Rlimit, getrlimit};

use crate::container::Container;

/// A command that met the limit has freed its own processes by now, so room for one says nothing.
const SPARE_PROCESSES: usize = 32;

/// What programs can count on. One that needs more has itself to blame.
const USUAL_DESCRIPTORS: u64 = 1024;

/// Fails if a command met a fault of the machine. It also names the disk quota, if that is what the
/// command met.
pub fn check(output: &mut CommandOutput, container: &Container) -> Result<(), Failure> {
    if matches!(output.status, CommandStatus::OverQuota(_)) {
        return Ok(());
    }
    let printed = |words: &[&str]| {
        words
            .iter()
            .any(|word| output.stderr.contains(word) || output.stdout.contains(word))
    };
    let fault = |what, error: io::Error| Err(Failure::host_fault(what, &error));
    let lacked_space = printed(&["No space left on device"]);
    if lacked_space && container.is_host_disk_full() {
        return fault(
            "a command ran out of disk space",
            io::Error::from_raw_os_error(libc::ENOSPC),
        );
    }
    if printed(&[
        "Cannot fork",
        "can't fork",
        "Resource temporarily unavailable",
    ]) && let Err(error) = start_spare_threads()
    {
        return fault("a command ran out of processes", error);
    }
    if printed(&["Too many open files"]) && is_below(inherited_descriptors(), USUAL_DESCRIPTORS) {
        return fault(
            "a command ran out of descriptors",
            io::Error::from_raw_os_error(libc::EMFILE),
        );
    }
    let was_too_large = matches!(output.status, CommandStatus::Exited(status) if status == 128 + libc::SIGXFSZ)
        || printed(&["File size limit exceeded", "File too large"]);
    if was_too_large && is_below(getrlimit(Resource::Fsize), MAX_FILE_BYTES) {
        return fault(
            "a command met the limit on a file's size",
            io::Error::from_raw_os_error(libc::EFBIG),
        );
    }
    if lacked_space && output.notices.is_empty() {
        output.notices.extend(
            container
                .disk_quota()
                .map(|quota| format!("files are limited by {quota}")),
        );
    }
    Ok(())
}

fn is_below(limit: Rlimit, enough: u64) -> bool {
    limit.current.is_some_and(|limit| limit < enough)
}

/// Threads count against the same limits as processes.
pub fn start_spare_threads() -> io::Result<()> {
    let gate = RwLock::new(());
    std::thread::scope(|scope| {
        // Held until all have started, so that they exist at once.
        let _closed = gate.write();
        (0..SPARE_PROCESSES).try_for_each(|_| {
            std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, || drop(gate.read()))
                .map(drop)
        })
    })
}
