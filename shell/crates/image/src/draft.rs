//! A layer's folder while it is filled, in the form that an overlay mounts.
//!
//! A layer's archive means nothing alone: it writes through the links of those below it, and leaves
//! out folders whose modes they gave. So it is unpacked against their tree. No folder is made
//! opaque; each removed name gets a whiteout of its own, so the cache needs no extended attributes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::holes;
use nexus_container::confinement;
use nexus_container::protocol::AnyPath;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use crate::digest::stop_at_a_signal;
use crate::recipe::Content;
use crate::tree::{Attributes, Delta, Kind, Node, Tree};

pub const FILES_FOLDER: &str = "files";
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: u64 = 2_000_000;
const MAX_DEPTH: usize = 256;
const LONG_PATH_BYTES: usize = 1024;
/// A link's target is held in memory, so each so many bytes of it count as a file.
const LONG_TARGET_BYTES: usize = 128;
const USUAL_FOLDER: Attributes = Attributes {
    mode: 0o755,
    uid: 0,
    gid: 0,
    modified: 0,
};

/// Its methods take paths as an archive has them. A place is such a path with its links resolved.
pub struct Draft<'a> {
    tree: &'a mut Tree,
    folder: &'a Path,
    files: PathBuf,
    /// Its index among the image's layers.
    layer: usize,
    /// The places at which it has replaced, removed or repeated what the layers below have.
    covered: BTreeSet<PathBuf>,
    contents: Vec<Content>,
    /// The index of each file among the `contents`.
    content_of: HashMap<PathBuf, usize>,
    delta: Delta,
}

pub fn admit_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_IMAGE_BYTES,
        "the image's size is over the limit of {} GiB",
        MAX_IMAGE_BYTES >> 30
    );
    Ok(())
}

impl<'a> Draft<'a> {
    pub fn new(tree: &'a mut Tree, folder: &'a Path) -> io::Result<Self> {
        let files = folder.join(FILES_FOLDER);
        fs::create_dir(&files)?;
        // Whatever the image says, a run must be able to enter its root.
        stamp(&files, Some(USUAL_FOLDER.mode), 0)?;
        Ok(Self {
            layer: tree.layers.len(),
            tree,
            folder,
            files,
            covered: BTreeSet::new(),
            contents: Vec::new(),
            content_of: HashMap::new(),
            delta: Delta::default(),
        })
    }

    /// Counts an entry of this size against the image's limits.
    pub fn count(&mut self, bytes: u64) -> Result<()> {
        self.delta.entries += 1;
        self.delta.bytes = self.delta.bytes.saturating_add(bytes);
        ensure!(
            self.tree.entries + self.delta.entries <= MAX_ENTRIES,
            "the image is over the limit of {MAX_ENTRIES} files"
        );
        admit_size(self.tree.bytes.saturating_add(self.delta.bytes))
    }

    pub fn add_folder(&mut self, path: &Path, attributes: Attributes) -> Result<()> {
        let place = self.tree.find(path)?;
        if place == Path::new("") {
            return Ok(());
        }
        if !self.tree.is_folder(&place) {
            self.make_room(&place)?;
        }
        self.bring_up(&place)?;
        self.put(place, Kind::Folder, attributes);
        Ok(())
    }

    /// `offset` is where in the recipe its contents belong, unless the recipe holds them itself.
    pub fn add_file(
        &mut self,
        path: &Path,
        (kind, attributes): (Kind, Attributes),
        offset: Option<u64>,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let place = self.tree.find(path)?;
        let on_host = self.make_room(&place)?;
        fill(&File::create_new(&on_host)?)?;
        stamp(&on_host, Some(attributes.mode), attributes.modified)?;
        if let Some(offset) = offset {
            self.content_of.insert(place.clone(), self.contents.len());
            let file = AnyPath(Path::new(FILES_FOLDER).join(&place));
            self.contents.push(Content { offset, file });
        }
        self.put(place, kind, attributes);
        Ok(())
    }

    pub fn add_link(&mut self, path: &Path, target: &Path, attributes: Attributes) -> Result<()> {
        let place = self.tree.find(path)?;
        let on_host = self.make_room(&place)?;
        symlink(target, &on_host)?;
        stamp(&on_host, None, attributes.modified)?;
        self.put(place, Kind::Link(AnyPath(target.into())), attributes);
        Ok(())
    }

    pub fn add_hard_link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let place = self.tree.find(path)?;
        let on_host = self.make_room(&place)?;
        let original = self.tree.find(target)?;
        let node = self.tree.nodes.get(&original).filter(|it| !it.is_folder());
        let Node {
            kind,
            attributes,
            layer,
        } = node
            .context("the hard link escapes the image, or names no file in it")?
            .clone();
        // Other images share the lower file, and would see its count of links change.
        match (self.tree.layers.get(layer), &kind) {
            (None, _) => {}
            (Some(_), Kind::Link(target)) => self.add_link(&original, &target.0, attributes)?,
            (Some(lower), _) => {
                let source = File::open(lower.join(&original))?;
                let length = source.metadata()?.len();
                self.count(length)?;
                let fill = |copy: &File| Ok(holes::copy(&source, copy, length, stop_at_a_signal)?);
                self.add_file(&original, (kind.clone(), attributes), None, fill)?;
            }
        }
        fs::hard_link(self.files.join(original), on_host)?;
        self.put(place, kind, attributes);
        Ok(())
    }

    /// A whiteout hides only what earlier layers hold.
    pub fn remove_earlier(&mut self, path: &Path) -> Result<()> {
        let place = self.tree.find(path)?;
        self.forget_earlier(&place, |_| true);
        Ok(())
    }

    pub fn remove_earlier_contents(&mut self, folder: &Path) -> Result<()> {
        let place = self.tree.resolve(folder)?;
        self.forget_earlier(&place, |path| path != place);
        Ok(())
    }

    fn forget_earlier(&mut self, place: &Path, is_meant: impl Fn(&Path) -> bool) {
        let inside = self.tree.within(place);
        let earlier = inside.filter(|(path, node)| node.layer != self.layer && is_meant(path));
        for path in Vec::from_iter(earlier.map(|(path, _)| path.clone())) {
            self.tree.nodes.remove(&path);
            self.covered.insert(path);
        }
    }

    /// Makes the folders above a place, removes what is there, and gives its path on the host.
    fn make_room(&mut self, place: &Path) -> Result<PathBuf> {
        let parent = place.parent().context("the root must be a folder")?;
        let depth = place.iter().count();
        ensure!(depth <= MAX_DEPTH, "it lies over {MAX_DEPTH} folders deep");
        // Paths are held in memory, so a long one counts as several.
        self.delta.entries += (place.as_os_str().len() / LONG_PATH_BYTES * depth) as u64;
        self.bring_up(parent)?;
        self.forget_earlier(place, |_| true);
        let own = Vec::from_iter(self.tree.within(place).map(|(path, _)| path.clone()));
        for path in own.iter().rev() {
            let (node, on_host) = (self.tree.nodes.remove(path), self.files.join(path));
            match self.content_of.remove(path) {
                // The archive had it, so the recipe still needs it.
                Some(index) => {
                    let aside = PathBuf::from(format!("replaced-{index}"));
                    fs::rename(on_host, self.folder.join(&aside))?;
                    self.contents[index].file = AnyPath(aside);
                }
                None if node.is_some_and(|it| it.is_folder()) => fs::remove_dir(on_host)?,
                None => fs::remove_file(on_host)?,
            }
        }
        Ok(self.files.join(place))
    }

    /// Gives this layer a folder, and those above it. They keep what earlier layers say of them.
    fn bring_up(&mut self, folder: &Path) -> Result<()> {
        let Some(parent) = folder.parent() else {
            return Ok(());
        };
        let attributes = match self.tree.nodes.get(folder) {
            Some(node) => {
                ensure!(node.is_folder(), "{folder:?} is a file, and no folder");
                if node.layer == self.layer {
                    return Ok(());
                }
                self.covered.insert(folder.to_owned());
                node.attributes
            }
            None => USUAL_FOLDER,
        };
        self.bring_up(parent)?;
        self.count(0)?;
        fs::create_dir(self.files.join(folder))?;
        self.put(folder.to_owned(), Kind::Folder, attributes);
        Ok(())
    }

    fn put(&mut self, place: PathBuf, kind: Kind, attributes: Attributes) {
        if let Kind::Link(target) = &kind {
            self.delta.entries += (target.0.as_os_str().len() / LONG_TARGET_BYTES) as u64;
        }
        let node = Node {
            kind,
            attributes,
            layer: self.layer,
        };
        self.tree.nodes.insert(place, node);
    }

    pub fn finish(mut self) -> Result<(Delta, Vec<Content>)> {
        let mut removed = std::mem::take(&mut self.covered);
        removed.retain(|place| !self.tree.nodes.contains_key(place));
        for place in &removed {
            if let Some(parent) = place.parent().filter(|it| self.tree.is_folder(it)) {
                self.bring_up(parent)?;
                confinement::white_out(&self.files.join(place)).context(
                    "the image cache cannot mark a file as removed; set --image-cache to a folder on a local disk",
                )?;
            }
        }
        self.delta.removed = removed.into_iter().map(AnyPath).collect();
        let own = self.tree.nodes.iter().rev();
        for (place, node) in own.filter(|(_, node)| node.layer == self.layer) {
            if node.is_folder() {
                // The user must be able to remove the cache as any other folder.
                let Attributes { mode, modified, .. } = node.attributes;
                stamp(&self.files.join(place), Some(mode | 0o700), modified)?;
            }
            let entry = (AnyPath(place.clone()), node.clone());
            self.delta.nodes.push(entry);
        }
        Ok((self.delta, self.contents))
    }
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
    let flags = AtFlags::SYMLINK_NOFOLLOW;
    Ok(rustix::fs::utimensat(CWD, place, &times, flags)?)
}
