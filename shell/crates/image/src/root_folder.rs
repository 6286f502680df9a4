//! A root folder, which is read as an image of one layer.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// Visits what lies in `inner` in a fixed order, with paths that are relative to `root`. It leaves
/// out what is mounted there, such as the `/proc` of a chroot.
pub fn walk(
    root: &Path,
    inner: &Path,
    visit: &mut impl FnMut(&Path, &Metadata) -> Result<()>,
) -> Result<()> {
    let folder = root.join(inner);
    let entries = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    let device = folder.metadata()?.dev();
    for entry in entries {
        let (path, metadata) = (inner.join(entry.file_name()), entry.metadata()?);
        visit(&path, &metadata)?;
        if metadata.is_dir() && metadata.dev() == device {
            walk(root, &path, visit)?;
        }
    }
    Ok(())
}

/// Gives `read` the folder as a tar archive.
pub fn read_packed<T>(root: &Path, read: impl FnOnce(io::PipeReader) -> Result<T>) -> Result<T> {
    let (reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let packer = std::thread::Builder::new()
            .spawn_scoped(scope, || pack(root, BufWriter::new(writer)))?;
        let applied = read(reader);
        let packed = packer
            .join()
            .map_err(|_| anyhow!("a helper thread panicked"))?;
        applied.and_then(|output| packed.map(|()| output))
    })
}

fn pack(root: &Path, out: impl Write) -> Result<()> {
    let (mut archive, top) = (tar::Builder::new(out), root.metadata()?);
    walk(root, Path::new(""), &mut |path, metadata| {
        let mut header = tar::Header::new_gnu();
        header.set_metadata(metadata);
        // A user who unpacks a system without being root owns what root would.
        header.set_uid(if metadata.uid() == top.uid() {
            0
        } else {
            metadata.uid().into()
        });
        header.set_gid(if metadata.gid() == top.gid() {
            0
        } else {
            metadata.gid().into()
        });
        let source = root.join(path);
        let appended = if metadata.is_symlink() {
            source
                .read_link()
                .and_then(|target| archive.append_link(&mut header, path, target))
        } else if metadata.is_file() {
            File::open(&source)
                .and_then(|file| archive.append_data(&mut header, path, file.take(metadata.len())))
        } else {
            archive.append_data(&mut header, path, io::empty())
        };
        appended.with_context(|| format!("cannot read {}", source.display()))
    })?;
    Ok(archive.into_inner()?.flush()?)
}
