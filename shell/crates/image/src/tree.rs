//! What an image's layers add up to, held in memory. Links are resolved here and never by the
//! kernel, so none can lead to the host.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use nexus_container::protocol::{AnyPath, Label, Labels};
use serde::{Deserialize, Serialize};

const MAX_LINKS: u32 = 40;
/// A container needs these, whatever its image has there.
const NEEDED_FOLDERS: [(&str, u32); 4] = [
    ("proc", 0o555),
    ("dev", 0o755),
    ("sys", 0o555),
    ("tmp", 0o1777),
];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The time in seconds.
    pub modified: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    Link(AnyPath),
    /// With its `security.capability` attribute, if it has one.
    File(Option<Vec<u8>>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub attributes: Attributes,
    /// The index of the topmost layer that has it.
    pub layer: usize,
}

/// What one layer does to the tree beneath it.
#[derive(Default, Serialize, Deserialize)]
pub struct Delta {
    pub removed: Vec<AnyPath>,
    pub nodes: Vec<(AnyPath, Node)>,
    /// What it counts for against an image's limits.
    pub entries: u64,
    pub bytes: u64,
}

/// Paths are relative to the image's root, which is the empty path and has no node.
#[derive(Default)]
pub struct Tree {
    pub nodes: BTreeMap<PathBuf, Node>,
    /// Each layer's files on the host, the lowest first.
    pub layers: Vec<PathBuf>,
    pub entries: u64,
    pub bytes: u64,
}

impl Attributes {
    /// The user and the group, unless both are root.
    pub fn other_owner(self) -> Option<(u32, u32)> {
        Some((self.uid, self.gid)).filter(|owner| *owner != (0, 0))
    }
}

impl Node {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder)
    }

    /// The owner of a file or a link that is not root's.
    pub fn other_file_owner(&self) -> Option<(u32, u32)> {
        match self.kind {
            Kind::Folder => None,
            Kind::Link(_) | Kind::File(_) => self.attributes.other_owner(),
        }
    }
}

impl Tree {
    /// Lays a stored layer over it. The layer that has just been unpacked on it changes no node.
    pub fn add_layer(&mut self, files: PathBuf, delta: Delta) {
        for AnyPath(path) in &delta.removed {
            self.nodes.remove(path);
        }
        let nodes = delta.nodes.into_iter();
        self.nodes.extend(nodes.map(|(path, node)| (path.0, node)));
        self.layers.push(files);
        self.entries += delta.entries;
        self.bytes += delta.bytes;
    }

    pub fn is_folder(&self, place: &Path) -> bool {
        place == "" || self.nodes.get(place).is_some_and(Node::is_folder)
    }

    /// The place itself, if it has a node, and all that lies in it.
    pub fn within<'a>(&'a self, place: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
        let from_there = self.nodes.range(place.to_owned()..);
        from_there.take_while(move |(path, _)| path.starts_with(place))
    }

    /// Follows every link.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.follow(PathBuf::new(), path, &mut 0)
    }

    /// Follows every link but the last.
    pub fn find(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok(self.resolve(parent)?.join(name)),
            _ => Ok(PathBuf::new()),
        }
    }

    /// Walks from `at`. What is missing may be made later, but not at the end of a link, which
    /// then most likely names a place on the host.
    fn follow(&self, mut at: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => at.clear(),
                Component::ParentDir => ensure!(at.pop(), "a link on its way escapes the image"),
                Component::Normal(name) => {
                    at.push(name);
                    if let Some(Kind::Link(target)) = self.nodes.get(&at).map(|it| &it.kind) {
                        *links += 1;
                        ensure!(*links <= MAX_LINKS, "the links on its way form a loop");
                        at.pop();
                        at = self.follow(at, &target.0, links)?;
                        ensure!(
                            at == Path::new("") || self.nodes.contains_key(&at),
                            "a link on its way escapes the image, or leads to nothing in it"
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(at)
    }

    /// Where a file of the image lies on the host.
    pub fn file_on_host(&self, path: &Path) -> Option<PathBuf> {
        let place = self.resolve(path).ok()?;
        let node = self.nodes.get(&place).filter(|it| !it.is_folder())?;
        Some(self.layers.get(node.layer)?.join(place))
    }

    pub fn labels(&self) -> Labels {
        let mut labels = Labels::new();
        for (name, mode) in NEEDED_FOLDERS {
            if !self.is_folder(name.as_ref()) {
                labels.push((AnyPath(name.into()), Label::Folder(mode)));
            }
        }
        // Inner ones first, since a mode may shut a folder.
        for (path, node) in self.nodes.iter().rev() {
            let mut add = |label| labels.push((AnyPath(path.clone()), label));
            match (&node.kind, node.attributes) {
                (Kind::Folder, attributes @ Attributes { mode, .. }) => {
                    if mode & 0o700 != 0o700 {
                        add(Label::Mode(mode));
                    }
                    if let Some((uid, gid)) = attributes.other_owner() {
                        add(Label::Owner(uid, gid));
                    }
                }
                (Kind::File(Some(value)), _) => add(Label::Capabilities(value.clone())),
                (Kind::File(None) | Kind::Link(_), _) => {}
            }
        }
        labels
    }
}
