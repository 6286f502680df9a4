//! The files of a layer that root does not own.
//!
//! The unpacked files are all the user's, so they serve with one id too. For a range of ids, a thin
//! layer above them has copies of the others, with their real owners. Its folders are still the
//! user's, who can therefore remove it; a container gives those their owners as it starts.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nexus_base::holes;
use nexus_container::confinement;
use nexus_container::protocol::IdRange;

use crate::digest::{Digest, stop_at_a_signal};
use crate::draft::{FILES_FOLDER, stamp};
use crate::store::Store;

/// A path from the image's root, with its user and its group.
type OwnedFile = (PathBuf, (u32, u32));

/// The thin layer above a stored one, for this range. It is made if it is missing.
pub fn layer(store: &Store, chain: &Digest, range: IdRange) -> Result<PathBuf> {
    let IdRange {
        first_uid,
        first_gid,
        count,
    } = range;
    let (folder, name) = (
        store.layer(chain),
        format!("owners-{first_uid}-{first_gid}-{count}"),
    );
    store.make_once(&folder.join(&name), |layer| {
        let nodes = store.delta(chain)?.nodes.into_iter();
        let owned = nodes.filter_map(|(path, node)| Some((path.0, node.other_file_owner()?)));
        let (root, files) = (folder.join(FILES_FOLDER), Vec::from_iter(owned));
        confinement::as_owner_of_range(|| fill(layer, &root, &files, range))?
    })?;
    Ok(folder.join(name))
}

fn fill(layer: &Path, root: &Path, files: &[OwnedFile], range: IdRange) -> Result<()> {
    let folders = BTreeSet::from_iter(files.iter().flat_map(|(path, _)| path.ancestors().skip(1)));
    folders
        .iter()
        .try_for_each(|it| fs::create_dir_all(layer.join(it)))?;
    let mut copies = HashMap::new();
    for (path, (uid, gid)) in files {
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
            let (original, copy) = (File::open(original)?, File::create_new(&copy)?);
            holes::copy(&original, &copy, metadata.len(), stop_at_a_signal)?;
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
