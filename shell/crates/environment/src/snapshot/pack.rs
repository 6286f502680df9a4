//! Writes a container's changes as a layer.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{FileTypeExt, Metadata, MetadataExt};
use nexus_base::Deadline;
use tar::{EntryType, Header};

use super::attributes;
use super::files::Files;
use super::inventory::{Change, Inventory};
use super::layer::{Layer, OF_SET_UP, OPAQUE, WHITEOUT, can_hold};
use super::links::rebased;
use crate::container::TIMEOUT;

const BLOCK_BYTES: u64 = 512;

pub struct Packing<'a> {
    pub inventory: &'a Inventory,
    pub is_wanted: &'a dyn Fn(&Path) -> bool,
    /// The paths that are an agent's work.
    pub work: &'a BTreeSet<PathBuf>,
    /// Holes are filled, so they count.
    pub max_bytes: u64,
}

pub enum PackError {
    /// It would have about so many bytes.
    TooLarge(u64),
    Failed(io::Error),
}

impl PackError {
    /// The same, where so many bytes were packed before.
    pub fn after(self, bytes: u64) -> Self {
        match self {
            Self::TooLarge(own) => Self::TooLarge(own.saturating_add(bytes)),
            failed => failed,
        }
    }
}

struct Packer<'a> {
    files: &'a Files,
    archive: tar::Builder<BufWriter<File>>,
    times: Vec<i64>,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl Files {
    /// Packs changes into an empty file. A socket is left out, and so is what no layer [`can_hold`].
    pub fn pack(&self, packing: &Packing, file: File) -> Result<Layer, PackError> {
        let &Packing {
            inventory,
            is_wanted,
            work,
            max_bytes,
        } = packing;
        let wanted = inventory
            .changes
            .iter()
            .filter(|(path, _)| is_wanted(path) && can_hold(path));
        let mut seen = HashSet::new();
        let bytes_of = |(_, change): (_, &Change)| {
            let is_new = |it: &&Metadata| it.nlink() == 1 || seen.insert((it.dev(), it.ino()));
            let file = change.now.as_ref().filter(|it| it.is_file()).filter(is_new);
            file.map_or(0, Metadata::len)
                .div_ceil(BLOCK_BYTES)
                .saturating_add(1)
                .saturating_mul(BLOCK_BYTES)
        };
        let bytes = wanted.clone().map(bytes_of).fold(0, u64::saturating_add);
        if bytes > max_bytes {
            return Err(PackError::TooLarge(bytes));
        }
        let mut packer = Packer {
            files: self,
            archive: tar::Builder::new(BufWriter::new(file)),
            times: Vec::new(),
            linked: HashMap::new(),
        };
        let deadline = Deadline::after(TIMEOUT);
        let write = || {
            for (path, change) in wanted {
                deadline.check()?;
                packer.add(path, change, change.is_folder() || work.contains(path))?;
            }
            let archive = packer.archive.into_inner()?.into_inner()?;
            io::Result::Ok((archive, packer.times))
        };
        let (archive, times) = write().map_err(PackError::Failed)?;
        match archive.metadata().map_err(PackError::Failed)?.len() {
            bytes if bytes > max_bytes => Err(PackError::TooLarge(bytes)),
            _ => Ok(Layer { archive, times }),
        }
    }
}

impl Packer<'_> {
    fn add(&mut self, path: &Path, change: &Change, is_agents: bool) -> io::Result<()> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let mut records =
            Vec::from_iter((!is_agents).then(|| (OF_SET_UP.0.to_owned(), OF_SET_UP.1.to_vec())));
        let Some(found) = &change.now else {
            let mut mark = OsString::from(WHITEOUT);
            mark.push(name.file_name().unwrap_or_default());
            self.records(&records)?;
            return self.mark(&name.with_file_name(mark));
        };
        let (mut header, kind) = (self.header(found), found.file_type());
        let first = self.linked.get(&(found.dev(), found.ino())).cloned();
        // What a running command has removed meanwhile is left out.
        if kind.is_symlink() || first.is_some() {
            header.set_entry_type(
                first
                    .as_ref()
                    .map_or(EntryType::Symlink, |_| EntryType::Link),
            );
            let Files {
                real_workdir,
                workdir,
                ..
            } = self.files;
            let written = || Some(rebased(&self.files.read_link(path)?, real_workdir, workdir));
            let Some(target) = first.or_else(written) else {
                return Ok(());
            };
            self.records(&records)?;
            // Where it fits, so that its spelling stays.
            match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                Ok(()) => self.archive.append_data(&mut header, name, io::empty())?,
                Err(_) => self.archive.append_link(&mut header, name, target)?,
            }
        } else if kind.is_fifo() {
            header.set_entry_type(EntryType::Fifo);
            self.records(&records)?;
            self.archive.append_data(&mut header, name, io::empty())?;
        } else if kind.is_file() || kind.is_dir() {
            let file = match self.files.open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                opened => opened
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?,
            };
            records.extend(attributes::records(&file, self.files.has_owners));
            self.records(&records)?;
            let length = if kind.is_dir() { 0 } else { found.len() };
            header.set_entry_type(if kind.is_dir() {
                EntryType::Directory
            } else {
                EntryType::Regular
            });
            header.set_size(length);
            // It may have shrunk.
            let content = file.chain(io::repeat(0)).take(length);
            self.archive.append_data(&mut header, name, content)?;
            if kind.is_file() && found.nlink() > 1 {
                self.linked
                    .insert((found.dev(), found.ino()), name.to_owned());
            }
        } else {
            return Ok(());
        }
        let seconds = found.mtime().saturating_mul(1_000_000_000);
        self.times.push(seconds.saturating_add(found.mtime_nsec()));
        if change.is_opaque {
            self.mark(&name.join(OPAQUE))?;
        }
        Ok(())
    }

    fn header(&self, found: &Metadata) -> Header {
        let mut header = blank_header();
        header.set_mode(found.mode() & 0o7777);
        if self.files.has_owners {
            header.set_uid(found.uid().into());
            header.set_gid(found.gid().into());
        }
        if found.mtime() < self.files.began_at {
            header.set_mtime(found.mtime().try_into().unwrap_or_default());
        }
        header
    }

    fn records(&mut self, records: &[(String, Vec<u8>)]) -> io::Result<()> {
        let records = records
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_slice()));
        self.archive.append_pax_extensions(records)
    }

    fn mark(&mut self, name: &Path) -> io::Result<()> {
        self.times.push(0);
        self.archive
            .append_data(&mut blank_header(), name, io::empty())
    }
}

/// That of an empty file of root's, with no time.
pub fn blank_header() -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}
