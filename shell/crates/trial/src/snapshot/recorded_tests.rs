//! The tests that graded a recorded trial, as a tar archive. The same files give the same bytes.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cap_std::fs::{Dir, MetadataExt};
use nexus_base::{Folder, Scratch, over, scratch};
use nexus_environment::snapshot::blank_header;
use tar::{Builder, EntryType};

struct TestsPacker {
    archive: Builder<BufWriter<File>>,
    bytes: u64,
    max_bytes: u64,
}

/// Packs these files and folders of a case, as far as they exist.
pub fn pack(case: &Folder, parts: &[String], max_bytes: u64) -> Result<File> {
    let file = tempfile::tempfile_in(scratch::temp_folder())?;
    let mut packer = TestsPacker {
        archive: Builder::new(BufWriter::new(file)),
        bytes: 0,
        max_bytes,
    };
    for part in parts.iter().filter(|part| case.has(part)) {
        match case.dir(part) {
            Ok(Some(folder)) => packer.folder(&folder, part.as_ref())?,
            _ => packer.file(case.file(part, usize::MAX)?, part.as_ref())?,
        }
    }
    Ok(packer.archive.into_inner()?.into_inner()?)
}

/// The library lets nothing out of the folder, and makes no device.
pub fn unpack(archive: File) -> Result<Scratch> {
    let folder = Scratch::create()?;
    let unpacked = tar::Archive::new(BufReader::new(archive)).unpack(folder.path());
    unpacked
        .context("cannot unpack its recorded tests")
        .map(|()| folder)
}

impl TestsPacker {
    fn folder(&mut self, folder: &Dir, path: &Path) -> Result<()> {
        let mut header = blank_header();
        header.set_entry_type(EntryType::Directory);
        header.set_mode(0o755);
        self.archive
            .append_data(&mut header, path, std::io::empty())?;
        let mut entries = folder.entries()?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(cap_std::fs::DirEntry::file_name);
        for entry in entries {
            let (kind, path) = (entry.file_type()?, path.join(entry.file_name()));
            if kind.is_dir() {
                self.folder(&entry.open_dir()?, &path)?;
            } else if kind.is_file() {
                self.file(entry.open()?.into_std(), &path)?;
            } else if kind.is_symlink() {
                let (mut header, target) = (
                    blank_header(),
                    folder.read_link_contents(entry.file_name())?,
                );
                header.set_entry_type(EntryType::Symlink);
                self.archive.append_link(&mut header, path, target)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, file: File, path: &Path) -> Result<()> {
        let (mut header, found) = (blank_header(), cap_std::fs::Metadata::from_file(&file)?);
        self.bytes = self.bytes.saturating_add(found.len());
        ensure!(
            self.bytes <= self.max_bytes,
            "its tests are {}; raise --max-snapshot",
            over(self.max_bytes as usize)
        );
        header.set_size(found.len());
        header.set_mode(if found.mode() & 0o100 == 0 {
            0o644
        } else {
            0o755
        });
        let content = file.chain(std::io::repeat(0)).take(found.len());
        Ok(self.archive.append_data(&mut header, path, content)?)
    }
}
