//! Lays a layer over a container in which nothing runs yet. The layer is not trusted: it passes
//! through no link, reaches into no mount, and makes no device.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::{Dir, OpenOptions};
use nexus_base::{Deadline, clip};
use rustix::fs::{AtFlags, Gid, Timespec, Timestamps, UTIME_OMIT, Uid};
use rustix::io::Errno;
use tar::EntryType;

use super::attributes;
use super::files::{Area, Files, open_in};
use super::layer::{Layer, MAX_ENTRIES, OF_SET_UP, OPAQUE, WHITEOUT};
use super::links::rebased;
use crate::container::TIMEOUT;
use crate::users;

/// The limit on all that comes before an entry's contents, which the library holds in memory.
const MAX_HEADER_BYTES: u64 = 4 << 20;
const MAX_PATH_BYTES: usize = 32 << 10;
const KINDS: [EntryType; 5] = [
    EntryType::Regular,
    EntryType::Directory,
    EntryType::Symlink,
    EntryType::Link,
    EntryType::Fifo,
];

/// What an entry says of itself, beside its content.
struct Description {
    path: PathBuf,
    kind: EntryType,
    mode: u32,
    owner: (u32, u32),
    modified: i64,
    records: Vec<(String, Vec<u8>)>,
}

impl Files {
    /// Puts in the entries that are `wanted`, and gives the paths of those that were an agent's work.
    pub fn restore(
        &self,
        layer: &Layer,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<BTreeSet<PathBuf>> {
        (&layer.archive).rewind()?;
        let (allowance, deadline) = (Cell::new(MAX_HEADER_BYTES), Deadline::after(TIMEOUT));
        let mut archive = tar::Archive::new(Rationed(BufReader::new(&layer.archive), &allowance));
        let (mut agents, mut folders) = (BTreeSet::new(), Vec::new());
        for (index, entry) in archive.entries()?.enumerate() {
            deadline.check()?;
            if index >= 2 * MAX_ENTRIES {
                return Err(io::Error::other("it has too many entries"));
            }
            let mut entry = entry?;
            allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            let modified = layer.times.get(index).copied().unwrap_or_default();
            let mut what = Description::of(&mut entry, modified)?;
            let name = what.path.file_name().unwrap_or_default().to_owned();
            let removed = name.as_bytes().strip_prefix(WHITEOUT.as_bytes());
            match removed {
                Some(_) if name == OPAQUE => drop(what.path.pop()),
                Some(b"" | b"." | b"..") => {
                    return Err(io::Error::other("a whiteout names no file"));
                }
                Some(name) => what.path.set_file_name(OsStr::from_bytes(name)),
                None => {}
            }
            let placed = match removed {
                _ if !is_wanted(&what.path) => Ok(()),
                Some(_) if name == OPAQUE => self.empty(&what.path),
                Some(_) => self.clear(&what.path),
                None => self.place(&what, &mut entry),
            };
            forgive(placed, &what.path)?;
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(MAX_HEADER_BYTES);
            let is_of_set_up = |(key, value): &(String, Vec<u8>)| (&**key, &**value) == OF_SET_UP;
            if !is_wanted(&what.path) || name == OPAQUE {
                continue;
            }
            if what.kind.is_dir() && removed.is_none() {
                folders.push(what);
            } else if !what.records.iter().any(is_of_set_up) {
                agents.insert(what.path);
            }
        }
        // Last, since a folder's mode may shut it, and each write in it changes its time.
        for folder in folders.iter().rev() {
            forgive(self.describe(folder), &folder.path)?;
        }
        Ok(agents)
    }

    fn place(&self, what: &Description, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let (folder, name) = self.locate(&what.path)?;
        if what.kind.is_dir() && folder.symlink_metadata(name).is_ok_and(|it| it.is_dir()) {
            return Ok(());
        }
        remove(self.area_of(&what.path)?.0, &folder, name, 0)?;
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let target = Path::new(OsStr::from_bytes(&target));
        match what.kind {
            EntryType::Directory => return folder.create_dir(name),
            EntryType::Regular => {
                let mut file =
                    folder.open_with(name, OpenOptions::new().write(true).create_new(true))?;
                if io::copy(entry, &mut file)? < entry.size() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            EntryType::Symlink => {
                folder.symlink_contents(rebased(target, &self.workdir, &self.real_workdir), name)?
            }
            EntryType::Link => {
                let target = rooted(target)?;
                let link = |(source, first): (Rc<Dir>, _)| source.hard_link(first, &folder, name);
                // Its first name may be one that is not wanted.
                return match self.locate(&target).and_then(link) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    linked => linked,
                };
            }
            #[cfg(target_os = "linux")]
            EntryType::Fifo => {
                use rustix::fs::{FileType, Mode, mknodat};
                mknodat(&folder, name, FileType::Fifo, Mode::RUSR, 0)?;
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        self.describe(what)
    }

    /// Gives an entry its owner, its mode, its attributes and its time.
    fn describe(&self, what: &Description) -> io::Result<()> {
        let ((folder, name), (uid, gid)) = (self.locate(&what.path)?, what.owner);
        let plainly = AtFlags::SYMLINK_NOFOLLOW;
        let own = || {
            let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
            rustix::fs::chownat(&folder, name, Some(uid), Some(gid), plainly)
        };
        match self.has_owners.then(own) {
            Some(Err(Errno::INVAL)) if self.needs_owners => {
                let (id, fix) = (uid.max(gid), users::fix_for(uid.max(gid)));
                let cause = format!(
                    "a container here lacks its owner, {id}; {fix}, or pass --allow-one-user"
                );
                return Err(io::Error::other(cause));
            }
            Some(Err(error)) if error != Errno::INVAL => return Err(error.into()),
            _ => {}
        }
        if !what.kind.is_symlink() {
            let file: File = open_in(&folder, name)?;
            // Without an image it may be a file of the host's.
            let mode = what.mode & if self.has_owners { 0o7777 } else { 0o1777 };
            attributes::apply(&what.records, &file, self.has_owners);
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        let times = Timestamps {
            last_access: Timespec {
                tv_sec: 0,
                tv_nsec: UTIME_OMIT,
            },
            last_modification: Timespec {
                tv_sec: what.modified.div_euclid(1_000_000_000),
                tv_nsec: what.modified.rem_euclid(1_000_000_000) as _,
            },
        };
        Ok(rustix::fs::utimensat(&folder, name, &times, plainly)?)
    }

    fn clear(&self, path: &Path) -> io::Result<()> {
        match self.locate(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            found => {
                found.and_then(|(folder, name)| remove(self.area_of(path)?.0, &folder, name, 0))
            }
        }
    }

    fn empty(&self, path: &Path) -> io::Result<()> {
        let folder = Dir::from_std_file(self.open(path)?);
        remove_contents(self.area_of(path)?.0, &folder, 0)
    }
}

impl Description {
    fn of(entry: &mut tar::Entry<impl Read>, modified: i64) -> io::Result<Self> {
        let records = entry.pax_extensions()?.into_iter().flatten().flatten();
        let records =
            records.filter_map(|it| Some((it.key().ok()?.to_owned(), it.value_bytes().to_vec())));
        let (records, header) = (records.collect(), entry.header());
        let id = |id: u64| match u32::try_from(id) {
            Ok(id) if id != u32::MAX => Ok(id),
            _ => Err(io::Error::other(format!("{id} is no id"))),
        };
        if !KINDS.contains(&header.entry_type()) {
            return Err(io::Error::other(
                "an entry is no file, folder, link or pipe",
            ));
        }
        Ok(Self {
            path: rooted(&entry.path()?)?,
            kind: header.entry_type(),
            mode: header.mode()?,
            owner: (id(header.uid()?)?, id(header.gid()?)?),
            modified,
            records,
        })
    }
}

/// What lies in a mount, or outside all that commands can change, is no part of the container.
fn forgive(result: io::Result<()>, path: &Path) -> io::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::CrossesDevices => Err(io::Error::other(
            format!("{:?}: {error}", clip(&path.to_string_lossy())),
        )),
        _ => Ok(()),
    }
}

fn rooted(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir)
        || path.as_os_str().len() > MAX_PATH_BYTES
    {
        return Err(io::Error::other("a path in it has `..`, or is too long"));
    }
    Ok(Path::new("/").join(path).components().collect())
}

/// Removes whatever has the name. A mount stays, and so do the folders that lead to it.
fn remove(area: &Area, folder: &Dir, name: &Path, depth: usize) -> io::Result<()> {
    const MAX_DEPTH: usize = 512;
    match folder.symlink_metadata(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        _ if name == "." || depth > MAX_DEPTH || area.is_mount(folder, name) => {
            Err(Errno::XDEV.into())
        }
        Ok(found) if found.is_dir() => {
            remove_contents(area, &area.enter(folder, name)?, depth + 1)?;
            folder.remove_dir(name)
        }
        _ => folder.remove_file(name),
    }
}

fn remove_contents(area: &Area, folder: &Dir, depth: usize) -> io::Result<()> {
    let entries = folder.entries()?.collect::<io::Result<Vec<_>>>()?;
    let remove_one =
        |entry: &cap_std::fs::DirEntry| remove(area, folder, entry.file_name().as_ref(), depth);
    // Each is tried, though one fails.
    Vec::from_iter(entries.iter().map(remove_one))
        .into_iter()
        .collect()
}

/// Fails once the allowance is used up.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1
            .set(left.ok_or_else(|| io::Error::other("a header in it is over 4 MiB"))?);
        Ok(count)
    }
}
