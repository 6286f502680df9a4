//! Copies files out of a container for people to read. Only plain files and folders come out, with
//! modes of our own, no key in them, and within limits.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use glob::Pattern;
use nexus_base::{Deadline, one_line};
use nexus_container::confinement::is_mount_point;
use nexus_container::open_folder;
use nexus_contract::secrets::Secrets;
use nexus_environment::{Container, is_excluded};

use crate::keys;

const MAX_DEPTH: usize = 32;
const MAX_OMISSIONS: usize = 1000;
const GAP: &[u8] = b"\n[... left out ...]\n";

#[derive(Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    /// Of a larger file, both ends are kept.
    pub bytes_per_file: u64,
    pub entries: usize,
}

pub struct Keeper {
    folder: PathBuf,
    pub room: Room,
    pub secrets: Secrets,
    /// A line on each thing that was left out.
    pub omissions: Vec<String>,
}

impl Keeper {
    /// The folder is made when something is first kept in it.
    pub fn new(folder: PathBuf, room: Room, secrets: Secrets) -> Self {
        let omissions = Vec::new();
        Self {
            folder,
            room,
            secrets,
            omissions,
        }
    }

    /// Keeps a text of ours, unless it is empty. It takes none of the room.
    pub fn put(&mut self, name: impl AsRef<Path>, text: &str) {
        let write = || {
            self.create(name.as_ref())?
                .write_all(self.secrets.scrub(text).as_bytes())
        };
        if !text.is_empty()
            && let Err(error) = write()
        {
            self.omit(name.as_ref(), &error);
        }
    }

    /// Keeps a container's entry of this name as `target`, less what is `excluded` inside it.
    pub fn copy(
        &mut self,
        container: &Container,
        source: (&Dir, &Path),
        target: &Path,
        excluded: &[Pattern],
    ) {
        let copied = container.as_root(|| {
            self.entry(source, (target, Path::new("")), excluded);
            io::Result::Ok(())
        });
        copied.unwrap_or_else(|error| self.omit(target, &error));
    }

    /// The same for what a path leads to.
    pub fn copy_path(
        &mut self,
        container: &Container,
        path: &Path,
        target: &Path,
        excluded: &[Pattern],
    ) {
        match container.follow(path) {
            Ok((folder, name)) => self.copy(container, (&folder, &name), target, excluded),
            Err(error) => self.omit(target, &error),
        }
    }

    fn omit(&mut self, path: &Path, cause: &dyn std::fmt::Display) {
        if self.omissions.len() < MAX_OMISSIONS {
            self.omissions
                .push(one_line(&format!("{}: {cause}", path.display())));
        }
    }

    fn entry(
        &mut self,
        source: (&Dir, &Path),
        (top, inside): (&Path, &Path),
        excluded: &[Pattern],
    ) {
        if !is_excluded(inside, excluded)
            && let Err(error) = self.try_entry(source, (top, inside), excluded)
        {
            self.omit(&PathBuf::from_iter(top.iter().chain(inside)), &error);
        }
    }

    fn try_entry(
        &mut self,
        (source, name): (&Dir, &Path),
        (top, inside): (&Path, &Path),
        excluded: &[Pattern],
    ) -> io::Result<()> {
        Deadline::after(std::time::Duration::MAX).check()?;
        let refuse = |cause: &str| Err(io::Error::other(cause));
        let (found, target) = (source.symlink_metadata(name)?, self.safe_path(top, inside));
        let Some(entries) = self.room.entries.checked_sub(1) else {
            return refuse("there are too many files");
        };
        self.room.entries = entries;
        if found.is_symlink() {
            return refuse(&format!(
                "it is a link to {}",
                source.read_link_contents(name)?.display()
            ));
        }
        if inside.iter().count() > MAX_DEPTH || inside != "" && is_mount_point(source, name) {
            return refuse("it is nested too deeply, or is a mount");
        }
        if !found.is_dir() {
            return self.file((source, name), &target);
        }
        let folder = Dir::from(open_folder(source, name)?);
        let names = folder
            .entries()?
            .take(entries + 1)
            .map(|it| Ok(it?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            self.entry(
                (&folder, name.as_ref()),
                (top, &inside.join(&name)),
                excluded,
            );
        }
        Ok(())
    }

    fn file(&mut self, (source, name): (&Dir, &Path), target: &Path) -> io::Result<()> {
        // A command may just have put a pipe or a link in its place.
        let mut options = OpenOptions::new();
        options
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW);
        let is_file = source.symlink_metadata(name)?.is_file();
        let original = is_file
            .then(|| source.open_with(name, &options))
            .transpose()?;
        let original = original.filter(|it| it.metadata().is_ok_and(|it| it.is_file()));
        let mut original = original.ok_or_else(|| io::Error::other("it is no file or folder"))?;
        let length = original.metadata()?.len();
        let kept = length.min(self.room.bytes_per_file);
        let left = self.room.bytes.checked_sub(kept);
        self.room.bytes = left.ok_or_else(|| io::Error::other("there is no more room"))?;
        let mut copy = self.create(target)?;
        let head = if kept < length { kept / 2 } else { kept };
        io::copy(&mut (&original).take(head), &mut copy)?;
        if kept < length {
            self.omit(
                target,
                &format_args!("its middle, since it has {length} bytes"),
            );
            copy.write_all(GAP)?;
            original.seek(SeekFrom::Start(length - head))?;
            io::copy(&mut original.take(head), &mut copy)?;
        }
        keys::blot(&copy, &self.secrets)
    }

    /// Git would obey the settings of a repository that a user steps into.
    fn safe_path(&self, top: &Path, inside: &Path) -> PathBuf {
        let safe = |name: &std::ffi::OsStr| match name.as_bytes().eq_ignore_ascii_case(b".git") {
            true => "_git".to_owned(),
            false => self
                .secrets
                .scrub(&name.to_string_lossy())
                .replace(char::is_control, "_"),
        };
        top.iter().chain(inside).map(safe).collect()
    }

    fn create(&self, name: &Path) -> io::Result<File> {
        let path = self.folder.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create_new(path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                io::Error::other("another file has taken its name here")
            }
            _ => error,
        })
    }
}
