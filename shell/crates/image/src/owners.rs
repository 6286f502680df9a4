//! The files of an image that root does not own.
//!
//! The unpacked files are all the user's, so they serve with one id too. For a range of ids, a thin
//! layer above them has copies of the others, with their real owners. Its folders are still the
//! user's, who can therefore remove it; a container gives those their owners as it starts.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nexus_base::scratch;
use nexus_container::confinement;
use nexus_container::protocol::{AnyPath, IdRange};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use crate::digest::stop_at_a_signal;

const LIST_FILE: &str = "owners.json";

/// A path from the image's root, with its user and its group.
pub type OwnedFile = (AnyPath, (u32, u32));

/// Stores the list beside an image's root folder.
pub fn store_list(root: &Path, files: &[OwnedFile]) -> Result<()> {
    Ok(fs::write(
        root.with_file_name(LIST_FILE),
        serde_json::to_vec(files)?,
    )?)
}

/// The thin layer for this range, which is made if it is missing.
pub fn layer(root: &Path, range: IdRange) -> Result<PathBuf> {
    let IdRange {
        first_uid,
        first_gid,
        count,
    } = range;
    let layer = root.with_file_name(format!("owners-{first_uid}-{first_gid}-{count}"));
    if layer.exists() {
        return Ok(layer);
    }
    let list = File::open(root.with_file_name(LIST_FILE))?;
    list.lock()?;
    if !layer.exists() {
        let files: Vec<OwnedFile> = serde_json::from_reader(io::BufReader::new(&list))?;
        let partial = layer.with_extension("partial");
        scratch::remove(&partial);
        confinement::as_owner_of_range(|| fill(&partial, root, &files, range))?
            .inspect_err(|_| scratch::remove(&partial))?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&list)?;
        fs::rename(partial, &layer)?;
    }
    Ok(layer)
}

fn fill(layer: &Path, root: &Path, files: &[OwnedFile], range: IdRange) -> Result<()> {
    let folders = BTreeSet::from_iter(
        files
            .iter()
            .flat_map(|(path, _)| path.0.ancestors().skip(1)),
    );
    folders
        .iter()
        .try_for_each(|it| fs::create_dir(layer.join(it)))?;
    let mut copies = HashMap::new();
    for (AnyPath(path), (uid, gid)) in files {
        stop_at_a_signal()?;
        let (original, copy) = (root.join(path), layer.join(path));
        let metadata = original.symlink_metadata()?;
        if let Some(first) = copies.insert(metadata.ino(), copy.clone()) {
            fs::hard_link(first, copy)?;
            continue;
        }
        if metadata.is_symlink() {
            symlink(original.read_link()?, &copy)?;
        } else {
            fs::copy(original, &copy)?;
        }
        let (uid, gid) = range.on_host(*uid, *gid);
        // First, since it clears the set-user-id bit.
        lchown(&copy, Some(uid), Some(gid))?;
        stamp(
            &copy,
            metadata.is_file().then(|| metadata.mode()),
            metadata.mtime(),
        )?;
    }
    for folder in folders.iter().rev() {
        let metadata = root.join(folder).metadata()?;
        stamp(&layer.join(folder), Some(metadata.mode()), metadata.mtime())?;
    }
    Ok(())
}

/// Sets an entry's time, in seconds, and its mode unless it is a link.
pub fn stamp(place: &Path, mode: Option<u32>, modified: i64) -> io::Result<()> {
    if let Some(mode) = mode {
        fs::set_permissions(place, Permissions::from_mode(mode))?;
    }
    let time = Timespec {
        tv_sec: modified,
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(
        CWD,
        place,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}
