//! Where an image's files lie: in a folder, or in a tar archive.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_base::paths;
use sha2::{Digest as _, Sha256};

use crate::blob::{Blob, Blobs};
use crate::draft::{MAX_IMAGE_BYTES, admit_size};
use crate::{compression, root_folder};

pub const OCI_INDEX: &str = "index.json";
pub const DOCKER_MANIFEST: &str = "manifest.json";
const MAX_MEMBERS: usize = 100_000;

pub struct Source {
    pub path: PathBuf,
    pub tag: Option<String>,
}

impl Source {
    /// `name` is a path, perhaps with `:TAG` or `@DIGEST` after it. `None` if there is no such path.
    pub fn find(name: &Path) -> Option<Self> {
        let text = name.to_str().unwrap_or_default();
        let tagged = text
            .match_indices([':', '@'])
            .map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
        let mut readings = [(name, None)].into_iter().chain(tagged);
        readings.find_map(|(path, tag)| {
            Some(Self {
                path: path.canonicalize().ok()?,
                tag: tag.map(String::from),
            })
        })
    }

    /// Changes whenever any of the files does, and takes no reading of them.
    pub fn fingerprint(&self) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(self.tag.as_deref().unwrap_or_default());
        let mut add = |path: &Path, file: &fs::Metadata| {
            let (changed, nanos) = (file.ctime(), file.ctime_nsec());
            let facts = (path, file.dev(), file.ino(), file.len(), changed, nanos);
            hash.update(format!("{facts:?}"));
            Ok(())
        };
        add(&self.path, &self.path.metadata()?)?;
        if self.path.is_dir() {
            root_folder::walk(&self.path, Path::new(""), &mut add)?;
        }
        Ok(hex::encode(hash.finalize()))
    }

    /// Opens its blobs, or gives `None` for a root folder. A compressed archive is expanded into a
    /// nameless file in `spare`.
    pub fn open(&self, spare: &Path) -> Result<Option<Layout>> {
        if !self.path.is_dir() {
            ensure!(
                self.path.is_file(),
                "it is neither a file nor a folder; save it to a file first"
            );
            return index_archive(&self.path, spare).map(Some);
        }
        let blobs = Layout::Folder(cap_std::fs::Dir::open_ambient_dir(
            &self.path,
            cap_std::ambient_authority(),
        )?);
        if self.path.join("bin").symlink_metadata().is_err() {
            ensure!(
                blobs.has_file(OCI_INDEX) || blobs.has_file(DOCKER_MANIFEST),
                "the folder is neither an OCI layout, which has {OCI_INDEX}, nor a root folder, which has bin"
            );
            return Ok(Some(blobs));
        }
        ensure!(self.tag.is_none(), "a root folder has no tags");
        ensure!(
            !spare.starts_with(&self.path),
            "the image cache lies inside it; move that with --image-cache"
        );
        Ok(None)
    }
}

/// An OCI layout, or what `docker save` writes.
pub enum Layout {
    Folder(cap_std::fs::Dir),
    Archive {
        file: File,
        top: PathBuf,
        members: HashMap<PathBuf, Member>,
    },
}

pub enum Member {
    Bytes {
        offset: u64,
        size: u64,
    },
    /// `docker save` stores a repeated layer as a link.
    Link(PathBuf),
}

/// One blob may be read at a time.
impl Blobs for Layout {
    fn has(&self, blob: &Blob) -> bool {
        self.has_file(&blob.name)
    }

    fn open(&self, Blob { name, size, .. }: &Blob) -> Result<Box<dyn Read + '_>> {
        let (file, found) = self
            .seek(name)
            .with_context(|| format!("cannot read {name:?} in it"))?;
        let stated = size.unwrap_or(found);
        ensure!(
            found == stated,
            "{name} has a size of {found} bytes, and the manifest says {stated}; export the image again"
        );
        admit_size(found)?;
        Ok(Box::new(file.take(found)))
    }
}

impl Layout {
    pub fn has_file(&self, name: &str) -> bool {
        self.seek(name).is_ok()
    }

    fn seek(&self, name: &str) -> Result<(File, u64)> {
        match self {
            Self::Folder(folder) => {
                let metadata = folder.metadata(name)?;
                ensure!(metadata.is_file(), "it is not a file");
                Ok((folder.open(name)?.into_std(), metadata.len()))
            }
            Self::Archive { file, top, members } => {
                let member = match members.get(&member_name(&top.join(name))) {
                    Some(Member::Link(target)) => members.get(target),
                    member => member,
                };
                let Some(&Member::Bytes { offset, size }) = member else {
                    bail!("the archive has no such file");
                };
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(offset))?;
                Ok((file, size))
            }
        }
    }
}

fn member_name(path: &Path) -> PathBuf {
    paths::normalise(&Path::new("/").join(path))
}

fn index_archive(path: &Path, spare: &Path) -> Result<Layout> {
    let (mut file, mut start) = (File::open(path)?, [0; 4]);
    file.read_at(&mut start, 0)?;
    if compression::is_compressed(&start) {
        let mut expanded = tempfile::tempfile_in(spare)?;
        let size = io::copy(
            &mut compression::decoded(file)?.take(MAX_IMAGE_BYTES + 1),
            &mut expanded,
        )
        .context("cannot expand it; if it is cut short, export the image again")?;
        admit_size(size)?;
        expanded.rewind()?;
        file = expanded;
    }
    let members = list(&file).context("it is not a whole tar archive; export the image again")?;
    Ok(Layout::Archive {
        file,
        top: top_of(&members),
        members,
    })
}

fn list(file: &File) -> Result<HashMap<PathBuf, Member>> {
    let (mut members, length) = (HashMap::new(), file.metadata()?.len());
    // Raw, since no name that matters is long, and an extended header may be of any size.
    for entry in tar::Archive::new(file)
        .entries_with_seek()?
        .raw(true)
        .take(MAX_MEMBERS)
    {
        // The library's error quotes the bytes that it could not read.
        let entry = entry.ok().context("a header is damaged")?;
        ensure!(
            entry.raw_file_position().saturating_add(entry.size()) <= length,
            "it is cut short"
        );
        let name = member_name(&entry.path()?);
        let member = match entry.link_name()? {
            Some(target) if entry.header().entry_type().is_symlink() => {
                Member::Link(member_name(&name.with_file_name("").join(target)))
            }
            Some(target) => Member::Link(member_name(&target)),
            None => Member::Bytes {
                offset: entry.raw_file_position(),
                size: entry.size(),
            },
        };
        members.insert(name, member);
    }
    Ok(members)
}

/// The folder in an archive that holds the layout, since `tar` may be given that or its contents.
fn top_of(members: &HashMap<PathBuf, Member>) -> PathBuf {
    let indexes = members
        .keys()
        .filter(|it| it.ends_with(OCI_INDEX) || it.ends_with(DOCKER_MANIFEST));
    let folders = indexes.filter_map(|it| it.parent());
    let top = folders.min_by_key(|it| (it.iter().count(), *it));
    top.map(Path::to_owned).unwrap_or_default()
}
