//! Reads one layer's tar archive, within limits.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use nexus_base::{Failure, over, stderr, text};
use tar::EntryType;

use crate::compression::BUFFER_BYTES;
use crate::digest::{Digest, Hashing};
use crate::tree::{Attributes, Tree};

pub const MAX_IMAGE_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: u64 = 2_000_000;
/// The limit on all that comes before an entry's contents, which the library holds in memory, and on
/// the padding after the last.
const MAX_HEADER_BYTES: u64 = 4 << 20;
const PADDING_BYTES: u64 = 1024;
const WHITEOUT: &[u8] = b".wh.";
const CAPABILITIES_RECORD: &[u8] = b"SCHILY.xattr.security.capability";
const OPAQUE: &[u8] = b".wh..opq";

pub fn admit_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_IMAGE_BYTES,
        "the image's size is over the limit of {} GiB",
        MAX_IMAGE_BYTES >> 30
    );
    Ok(())
}

/// Lays the archive over the tree, and gives its digest.
pub fn apply(archive: impl Read, tree: &mut Tree) -> Result<Digest> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let source = Rationed {
        source: BufReader::with_capacity(BUFFER_BYTES, archive),
        allowance: &allowance,
    };
    // `umoci insert` leaves out the padding after its last file.
    let mut archive =
        tar::Archive::new(Hashing::new(source).chain(io::repeat(0).take(PADDING_BYTES)));
    tree.begin_layer();
    for entry in archive.entries()? {
        let mut entry = entry.map_err(explain)?;
        (tree.entries, tree.bytes) = (tree.entries + 1, tree.bytes.saturating_add(entry.size()));
        ensure!(
            tree.entries <= MAX_ENTRIES,
            "the image is over the limit of {MAX_ENTRIES} files"
        );
        admit_size(tree.bytes)?;
        allowance.set(entry.size() + MAX_HEADER_BYTES);
        let path = entry.path()?.into_owned();
        place(&mut entry, &path, tree)
            .with_context(|| format!("{:?}", text::clip(&path.to_string_lossy())))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(archive.into_inner().into_inner().0.finish()?)
}

fn explain(error: io::Error) -> anyhow::Error {
    match Failure::check_host("", &error) {
        // The library's error quotes the bytes that it could not read.
        Ok(()) => anyhow::anyhow!(
            "it is not a valid tar archive: {}",
            stderr::one_line(&error.to_string())
        ),
        Err(_) => error.into(),
    }
}

fn place(entry: &mut tar::Entry<impl Read>, path: &Path, tree: &mut Tree) -> Result<()> {
    require_inside(path)?;
    if let Some(name) = path
        .file_name()
        .and_then(|name| name.as_bytes().strip_prefix(WHITEOUT))
    {
        return match name {
            OPAQUE => tree.remove_earlier_contents(path.parent().unwrap_or(path)),
            name => {
                ensure!(
                    !matches!(name, b"" | b"." | b".."),
                    "the whiteout escapes its folder"
                );
                tree.remove_earlier(&path.with_file_name(std::ffi::OsStr::from_bytes(name)))
            }
        };
    }
    let header = entry.header();
    let modified = header.mtime().unwrap_or_default().try_into();
    let id = |id: io::Result<u64>| id.unwrap_or_default().try_into().unwrap_or(u32::MAX);
    let attributes = Attributes {
        mode: header.mode()? & 0o7777,
        uid: id(header.uid()),
        gid: id(header.gid()),
        modified: modified.unwrap_or_default(),
    };
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match header.entry_type() {
        EntryType::Directory => tree.add_folder(path, attributes),
        EntryType::Symlink => tree.add_link(path, &target, attributes),
        EntryType::Link => require_inside(&target).and_then(|()| tree.add_hard_link(path, &target)),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let capabilities = capabilities_of(entry)?;
            tree.add_file(path, entry, attributes, capabilities)
        }
        EntryType::XGlobalHeader => Ok(()),
        // A device would be the host's, and an overlay reads some as marks of its own.
        _ => tree.remove_earlier(path),
    }
}

/// In their form that names no user namespace, since an image's own is gone.
fn capabilities_of(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<Vec<u8>>> {
    const REVISION_AT: usize = 3;
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let record = records.find(|record| record.key_bytes() == CAPABILITIES_RECORD);
    let mut value = record.and_then(|it| it.value_bytes().first_chunk::<20>().copied());
    value.iter_mut().for_each(|value| value[REVISION_AT] = 2);
    Ok(value.map(Vec::from))
}

fn require_inside(path: &Path) -> Result<()> {
    ensure!(
        path.components().all(|part| part != Component::ParentDir),
        "a path with `..` could escape the image"
    );
    Ok(())
}

struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        let what = "a header or its padding";
        let excess = || io::Error::other(format!("{what} is {}", over(MAX_HEADER_BYTES as usize)));
        self.allowance.set(left.ok_or_else(excess)?);
        Ok(count)
    }
}
