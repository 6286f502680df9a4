//! Unpacks one layer's tar archive, within limits, and hashes it in the same pass.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use nexus_base::{Failure, over, stderr, text};
use tar::EntryType;

use crate::compression::BUFFER_BYTES;
use crate::digest::{Digest, Hashing};
use crate::draft::{Draft, admit_size};
use crate::recipe::Recipe;
use crate::sparse::Sparse;
use crate::tree::{Attributes, Delta, Kind, Tree};

/// The limit on all that comes before an entry's contents, which the library holds in memory, and on
/// the padding after the last.
const MAX_HEADER_BYTES: u64 = 4 << 20;
const PADDING_BYTES: u64 = 1024;
const WHITEOUT: &[u8] = b".wh.";
const CAPABILITIES_RECORD: &[u8] = b"SCHILY.xattr.security.capability";
const OPAQUE: &[u8] = b".wh..opq";

/// What the loop over the entries shares with the reader beneath the library.
struct Reading {
    allowance: u64,
    recipe: Recipe,
}

/// Unpacks the archive into an empty folder, as the next layer of the tree. Gives its digest.
pub fn unpack(archive: impl Read, tree: &mut Tree, folder: &Path) -> Result<(Digest, Delta)> {
    let mut draft = Draft::new(tree, folder)?;
    let reading = RefCell::new(Reading {
        allowance: MAX_HEADER_BYTES,
        recipe: Recipe::begin(folder)?,
    });
    let source = Watched {
        source: BufReader::with_capacity(BUFFER_BYTES, archive),
        reading: &reading,
    };
    // `umoci insert` leaves out the padding after its last file.
    let mut archive =
        tar::Archive::new(Hashing::new(source).chain(io::repeat(0).take(PADDING_BYTES)));
    for entry in archive.entries()? {
        let mut entry = entry.map_err(explain)?;
        draft.count(entry.size())?;
        admit_size(reading.borrow().recipe.offset)?;
        reading.borrow_mut().allowance = entry.size() + MAX_HEADER_BYTES;
        let name = text::clip(&entry.path()?.to_string_lossy());
        place(&mut entry, &mut draft, &reading).with_context(|| format!("{name:?}"))?;
        reading.borrow_mut().allowance = MAX_HEADER_BYTES;
    }
    let digest = archive.into_inner().into_inner().0.finish()?;
    let (delta, contents) = draft.finish()?;
    reading.into_inner().recipe.finish(folder, &contents)?;
    Ok((digest, delta))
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

fn place(
    entry: &mut tar::Entry<impl Read>,
    draft: &mut Draft,
    reading: &RefCell<Reading>,
) -> Result<()> {
    if entry.header().entry_type() == EntryType::XGlobalHeader {
        return Ok(());
    }
    let mut sparse = Sparse::of(entry)?;
    let path = &sparse.name.take().unwrap_or(entry.path()?.into_owned());
    require_inside(path)?;
    let name = path.file_name().unwrap_or_default();
    match name.as_bytes().strip_prefix(WHITEOUT) {
        Some(OPAQUE) => return draft.remove_earlier_contents(path.parent().unwrap_or(path)),
        Some(name) => {
            ensure!(
                !matches!(name, b"" | b"." | b".."),
                "the whiteout escapes its folder"
            );
            return draft.remove_earlier(&path.with_file_name(OsStr::from_bytes(name)));
        }
        None => {}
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
        EntryType::Directory => draft.add_folder(path, attributes),
        EntryType::Symlink => draft.add_link(path, &target, attributes),
        EntryType::Link => {
            require_inside(&target).and_then(|()| draft.add_hard_link(path, &target))
        }
        form @ (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) => {
            let (kind, stored) = (Kind::File(capabilities_of(entry)?), entry.size());
            let is_readable = attributes.mode & 0o400 != 0;
            let is_verbatim = form != EntryType::GNUSparse && sparse.size.is_none();
            let offset = (is_readable && is_verbatim).then(|| reading.borrow().recipe.offset);
            reading.borrow_mut().recipe.is_in_content = offset.is_some();
            let fill = |file: &_| sparse.write(entry, stored, file);
            let added = draft.add_file(path, (kind, attributes), offset, fill);
            reading.borrow_mut().recipe.is_in_content = false;
            added
        }
        // A device would be the host's, and an overlay reads some as marks of its own.
        _ => draft.remove_earlier(path),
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

struct Watched<'a, R> {
    source: R,
    reading: &'a RefCell<Reading>,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Reading { allowance, recipe } = &mut *self.reading.borrow_mut();
        let what = "a header or its padding";
        let excess = || io::Error::other(format!("{what} is {}", over(MAX_HEADER_BYTES as usize)));
        *allowance = allowance.checked_sub(count as u64).ok_or_else(excess)?;
        recipe.take(&buffer[..count]).map(|()| count)
    }
}
