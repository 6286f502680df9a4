//! Reads the operator's workspace where it lies, so a run that only reads needs no copy.

use std::io;
use std::path::Path;

use cap_std::fs::{Dir, FileType, Metadata, PermissionsExt};
use nexus_container::protocol::Purpose;

use crate::view::{Opened, open_beneath};

/// Opens a path of the original as its copy would show it, unless only the copy can tell.
pub fn open(original: &Dir, path: &Path, purpose: Purpose) -> Option<io::Result<Opened>> {
    // A copy has no special files, and merely to open a device may do something.
    let is_special = |kind: FileType| !(kind.is_file() || kind.is_dir() || kind.is_symlink());
    let path = Path::new(".").join(path);
    for step in path.ancestors().filter(|it| it.file_name().is_some()) {
        match original.metadata(step) {
            Ok(found) if !is_special(found.file_type()) && admits_owner(&found) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Some(Err(error)),
            _ => return None,
        }
    }
    let file = open_beneath(original, &path, purpose).ok()?;
    let listing = (purpose == Purpose::List).then(|| original.read_dir(&path));
    let entries = listing.transpose().ok()?.into_iter().flatten().flatten();
    let special = entries.filter(|entry| entry.file_type().is_ok_and(is_special));
    let hidden = special.map(|entry| entry.file_name().into()).collect();
    Some(Ok(Opened { file, hidden }))
}

/// Root may read what its owner may not, but in a container it lacks that power.
fn admits_owner(entry: &Metadata) -> bool {
    let needed = if entry.is_dir() { 0o500 } else { 0o400 };
    entry.permissions().mode() & needed == needed
}
