//! The folder into which an image's layers are flattened. The kernel follows none of its links:
//! each is resolved here, as it would be with this folder for a root.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_container::protocol::{AnyPath, Label, Labels};

use crate::compression::BUFFER_BYTES;
use crate::owners::{OwnedFile, stamp};

const MAX_LINKS: u32 = 40;
const MAX_DEPTH: usize = 256;
const LONG_PATH_BYTES: usize = 1024;
const USUAL_FOLDER: Attributes = Attributes {
    mode: 0o755,
    uid: 0,
    gid: 0,
    modified: 0,
};

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The time in seconds.
    pub modified: i64,
}

/// An image's files on the host. Its methods take paths in the image, and its fields hold paths on the host.
pub struct Tree {
    root: PathBuf,
    /// Applied last, since a folder may be read-only.
    folders: BTreeMap<PathBuf, Attributes>,
    /// The files and links that root does not own, or that have capabilities.
    unusual: BTreeMap<PathBuf, (Attributes, Option<Vec<u8>>)>,
    /// A whiteout hides only what earlier layers hold.
    of_this_layer: HashSet<PathBuf>,
    pub entries: u64,
    pub bytes: u64,
}

impl Tree {
    pub fn new(root: &Path) -> Self {
        let folders = BTreeMap::from([(root.to_owned(), USUAL_FOLDER)]);
        Self {
            root: root.to_owned(),
            folders,
            unusual: BTreeMap::new(),
            of_this_layer: HashSet::new(),
            entries: 0,
            bytes: 0,
        }
    }

    pub fn begin_layer(&mut self) {
        self.of_this_layer.clear();
    }

    /// Walks from `at`. What is missing may be made later, but not at the end of a link, which
    /// then most likely names a place on the host.
    fn follow(&self, mut at: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => at.clone_from(&self.root),
                Component::ParentDir => ensure!(
                    at != self.root && at.pop(),
                    "a link on its way escapes the image"
                ),
                Component::Normal(name) => {
                    let next = at.join(name);
                    if self.folders.contains_key(&next) || !next.is_symlink() {
                        at = next;
                        continue;
                    }
                    *links += 1;
                    ensure!(*links <= MAX_LINKS, "the links on its way form a loop");
                    at = self.follow(at, &next.read_link()?, links)?;
                    ensure!(
                        at.exists(),
                        "a link on its way escapes the image, or leads to nothing in it"
                    );
                }
                _ => {}
            }
        }
        Ok(at)
    }

    /// Follows every link but the last.
    fn find(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => {
                Ok(self.follow(self.root.clone(), parent, &mut 0)?.join(name))
            }
            _ => Ok(self.root.clone()),
        }
    }

    pub fn open(&self, path: &str) -> Option<File> {
        File::open(self.follow(self.root.clone(), path.as_ref(), &mut 0).ok()?).ok()
    }

    /// Makes the folders above an entry, and removes what is in its place.
    fn make_room(&mut self, path: &Path, is_folder: bool) -> Result<PathBuf> {
        let place = self.find(path)?;
        ensure!(is_folder || place != self.root, "the root must be a folder");
        let chain: Vec<_> = place
            .ancestors()
            .take_while(|above| *above != self.root)
            .collect();
        ensure!(
            chain.len() <= MAX_DEPTH,
            "it lies over {MAX_DEPTH} folders deep"
        );
        if !(is_folder && self.folders.contains_key(&place)) {
            self.remove(&place)?;
        }
        for folder in chain.iter().skip(usize::from(!is_folder)).rev() {
            if !self.folders.contains_key(*folder) {
                fs::create_dir(folder)?;
                self.entries += u64::from(*folder != place);
                self.folders.insert(folder.to_path_buf(), USUAL_FOLDER);
            }
        }
        // Paths are held in memory, so a long one counts as several.
        self.entries += (place.as_os_str().len() / LONG_PATH_BYTES * chain.len()) as u64;
        self.of_this_layer
            .extend(chain.into_iter().map(Path::to_owned));
        Ok(place)
    }

    fn remove(&mut self, place: &Path) -> io::Result<()> {
        forget_all_in(&mut self.unusual, place);
        if self.folders.contains_key(place) {
            forget_all_in(&mut self.folders, place);
            return fs::remove_dir_all(place);
        }
        match fs::remove_file(place) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    pub fn remove_earlier(&mut self, path: &Path) -> Result<()> {
        Ok(self.prune(&self.find(path)?)?)
    }

    pub fn remove_earlier_contents(&mut self, folder: &Path) -> Result<()> {
        let place = self.follow(self.root.clone(), folder, &mut 0)?;
        Ok(self.prune_contents(&place)?)
    }

    fn prune(&mut self, place: &Path) -> io::Result<()> {
        if place == self.root || self.of_this_layer.contains(place) {
            self.prune_contents(place)
        } else {
            self.remove(place)
        }
    }

    fn prune_contents(&mut self, place: &Path) -> io::Result<()> {
        if !self.folders.contains_key(place) {
            return Ok(());
        }
        place
            .read_dir()?
            .collect::<io::Result<Vec<_>>>()?
            .iter()
            .try_for_each(|entry| self.prune(&entry.path()))
    }

    pub fn add_folder(&mut self, path: &Path, attributes: Attributes) -> Result<()> {
        let place = self.make_room(path, true)?;
        self.folders.insert(place, attributes);
        Ok(())
    }

    pub fn add_file(
        &mut self,
        path: &Path,
        contents: &mut impl Read,
        attributes: Attributes,
        capabilities: Option<Vec<u8>>,
    ) -> Result<()> {
        let place = self.make_room(path, false)?;
        self.note(&place, attributes, capabilities);
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(&place)?);
        io::copy(contents, &mut file)?;
        file.flush()?;
        Ok(stamp(&place, Some(attributes.mode), attributes.modified)?)
    }

    pub fn add_link(&mut self, path: &Path, target: &Path, attributes: Attributes) -> Result<()> {
        let place = self.make_room(path, false)?;
        symlink(target, &place)?;
        self.note(&place, attributes, None);
        Ok(stamp(&place, None, attributes.modified)?)
    }

    pub fn add_hard_link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let place = self.make_room(path, false)?;
        let original = self.find(target)?;
        if original.symlink_metadata().is_err() {
            bail!("the hard link escapes the image, or names nothing in it");
        }
        if let Some((attributes, capabilities)) = self.unusual.get(&original).cloned() {
            self.note(&place, attributes, capabilities);
        }
        Ok(fs::hard_link(original, place)?)
    }

    fn note(&mut self, place: &Path, attributes: Attributes, capabilities: Option<Vec<u8>>) {
        if attributes.other_owner().is_some() || capabilities.is_some() {
            self.unusual
                .insert(place.to_owned(), (attributes, capabilities));
        }
    }

    /// Gives the labels, and the files that root does not own.
    pub fn finish(mut self) -> Result<(Labels, Vec<OwnedFile>)> {
        for (name, mode) in [
            ("proc", 0o555),
            ("dev", 0o755),
            ("sys", 0o555),
            ("tmp", 0o1777),
        ] {
            if !self.folders.contains_key(&self.root.join(name)) {
                let mut attributes = USUAL_FOLDER;
                attributes.mode = mode;
                self.add_folder(name.as_ref(), attributes)?;
            }
        }
        // Whatever the image says, a run must be able to enter it.
        self.folders.insert(self.root.clone(), USUAL_FOLDER);
        let (mut labels, mut owned) = (Vec::new(), Vec::new());
        let inside = |place: &Path| AnyPath(place.iter().skip(self.root.iter().count()).collect());
        for (folder, attributes) in self.folders.iter().rev() {
            // The user must be able to remove the cache as any other folder.
            let mut mode = attributes.mode;
            if mode & 0o700 != 0o700
                && (mode & 0o500 != 0o500 || folder.read_dir()?.next().is_some())
            {
                labels.push((inside(folder), Label::Mode(mode)));
                mode |= 0o700;
            }
            stamp(folder, Some(mode), attributes.modified).context("cannot set a folder's mode")?;
            let label = |(uid, gid)| (inside(folder), Label::Owner(uid, gid));
            labels.extend(attributes.other_owner().map(label));
        }
        for (file, (attributes, capabilities)) in &self.unusual {
            owned.extend(attributes.other_owner().map(|owner| (inside(file), owner)));
            let label = |value| (inside(file), Label::Capabilities(value));
            labels.extend(capabilities.clone().map(label));
        }
        Ok((labels, owned))
    }
}

impl Attributes {
    /// The user and the group, unless both are root.
    fn other_owner(self) -> Option<(u32, u32)> {
        Some((self.uid, self.gid)).filter(|owner| *owner != (0, 0))
    }
}

fn forget_all_in<T>(map: &mut BTreeMap<PathBuf, T>, place: &Path) {
    let from_there = map.range(place.to_owned()..).map(|(path, _)| path);
    let inside = from_there.take_while(|path| path.starts_with(place));
    for path in Vec::from_iter(inside.cloned()) {
        map.remove(&path);
    }
}
