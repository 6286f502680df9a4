//! Copies a folder with its modes, times, links and holes. Everything is opened beneath an open
//! folder, so no link leads out of either side, even while a command changes the source.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, FileTypeExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use glob::Pattern;
use nexus_base::{Deadline, failure, holes};
use rustix::fs::{AtFlags, Gid, Uid};

const MAX_DEPTH: usize = 256;

/// A folder, and a name in it.
type Entry<'a> = (&'a Dir, &'a Path);

pub enum Origin {
    /// The operator's folder. Any error ends the copy.
    Operator {
        hidden: Vec<PathBuf>,
        owner: Option<(u32, u32)>,
        deadline: Deadline,
    },
    /// What cannot be copied is skipped, and no program stays set-user-id.
    Agent,
}

pub struct Copier<'a> {
    origin: Origin,
    target: &'a Dir,
    /// Where each file with several names was first put.
    linked: HashMap<(u64, u64), PathBuf>,
    /// What an artifact leaves out. It is set only for one.
    artifact_excludes: Option<Vec<Pattern>>,
    keeps_owners: bool,
    /// The entry in hand, or the one that failed.
    pub at: PathBuf,
    /// What was not copied, each with a clause that says why.
    pub skipped: Vec<(PathBuf, String)>,
}

impl<'a> Copier<'a> {
    pub fn new(origin: Origin, target: &'a Dir) -> Self {
        Self {
            origin,
            target,
            linked: HashMap::new(),
            artifact_excludes: None,
            keeps_owners: false,
            at: PathBuf::new(),
            skipped: Vec::new(),
        }
    }

    pub fn copy(&mut self, source: &Dir) -> io::Result<()> {
        self.contents(source, self.target)
    }

    /// Copies one entry, under this name.
    pub fn copy_as(&mut self, source: Entry, name: &Path) -> io::Result<()> {
        name.clone_into(&mut self.at);
        self.entry(source, self.target, name)
    }

    /// Makes the target like the source, owners included.
    pub fn mirror(&mut self, source: &Dir) -> io::Result<()> {
        self.keeps_owners = true;
        self.copy(source)?;
        let (original, copy) = (source.dir_metadata()?, self.target.open(".")?.into_std());
        fchown(&copy, Some(original.uid()), Some(original.gid()))?;
        copy.set_permissions(Permissions::from_mode(original.mode()))
    }

    /// Copies one entry as another environment's artifact. A link that may lead out of it is left
    /// out, since it could pass off the target's own files as the source's.
    pub fn copy_artifact(
        &mut self,
        source: Entry,
        name: &Path,
        excluded: &[Pattern],
    ) -> io::Result<()> {
        (self.artifact_excludes, self.keeps_owners) = (Some(excluded.to_vec()), true);
        self.copy_as(source, name)
    }

    /// A `..` after a name may climb from wherever another link has led.
    fn may_lead_out(&self, link: &Path) -> bool {
        let climbs = |part: &Component| *part == Component::ParentDir;
        let leading = link.components().take_while(climbs).count();
        link.is_absolute()
            || leading + 1 >= self.at.iter().count()
            || link.components().skip(leading).any(|part| climbs(&part))
    }

    fn contents(&mut self, source: &Dir, target: &Dir) -> io::Result<()> {
        let here = self.at.clone();
        if here.iter().count() >= MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is over {MAX_DEPTH} folders deep"
            )));
        }
        for name in source
            .entries()?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?
        {
            let path = here.join(&name);
            self.at.clone_from(&path);
            match (
                self.entry((source, name.as_ref()), target, name.as_ref()),
                &self.origin,
            ) {
                (Err(error), Origin::Agent) if !failure::is_exhaustion(&error) => self
                    .skipped
                    .push((path, format!("because of this: {error}"))),
                (result, _) => result?,
            }
        }
        self.at = here;
        Ok(())
    }

    fn entry(&mut self, (source, original): Entry, target: &Dir, name: &Path) -> io::Result<()> {
        self.check_deadline()?;
        if matches!(&self.origin, Origin::Operator { hidden, .. } if hidden.contains(&self.at)) {
            return Ok(());
        }
        let inside = || PathBuf::from_iter(self.at.iter().skip(1));
        if matches!(&self.artifact_excludes, Some(patterns) if is_excluded(&inside(), patterns)) {
            return Ok(());
        }
        let metadata = source.symlink_metadata(original)?;
        if metadata.is_symlink() {
            let link = source.read_link_contents(original)?;
            if self.artifact_excludes.is_some() && self.may_lead_out(&link) {
                return Ok(());
            }
            replacing(target, name, || target.symlink_contents(&link, name))?;
            let own = |(uid, gid)| {
                let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
                rustix::fs::chownat(target, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
            };
            return Ok(self.owner(&metadata).map_or(Ok(()), own)?);
        }
        // An overlay's mark of a removed file.
        if metadata.file_type().is_char_device() && metadata.rdev() == 0 {
            return Ok(());
        }
        if !metadata.is_dir() && !metadata.is_file() {
            self.skipped.push((
                self.at.clone(),
                "which is not a file, folder or link".to_owned(),
            ));
            return Ok(());
        }
        let is_agents = matches!(self.origin, Origin::Agent);
        let mode = metadata.mode() & 0o7777;
        // A grant that is mounted in the workspace is no part of it.
        if is_agents && metadata.is_dir() && metadata.dev() != source.dir_metadata()?.dev() {
            return Ok(());
        }
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        let permissions = |mode| cap_std::fs::Permissions::from_std(Permissions::from_mode(mode));
        let set_mode = |mode| source.set_permissions(original, permissions(mode));
        let is_unlocked = is_agents && mode & needed != needed && set_mode(mode | needed).is_ok();
        let copy = if metadata.is_dir() {
            self.folder((source, original), target, name)
        } else {
            self.file((source, original), target, name, &metadata)
        };
        if is_unlocked {
            set_mode(mode)?;
        }
        let Some(copy) = copy? else { return Ok(()) };
        let owned = self
            .owner(&metadata)
            .map_or(Ok(()), |(uid, gid)| fchown(&copy, Some(uid), Some(gid)));
        // A granted file's owner may be one that no container has.
        if !is_agents {
            owned?;
        }
        // `make` goes by the times.
        copy.set_modified(metadata.modified()?.into_std())?;
        copy.set_permissions(Permissions::from_mode(if is_agents {
            mode & 0o1777
        } else {
            mode
        }))
    }

    fn folder(
        &mut self,
        (source, original): Entry,
        target: &Dir,
        name: &Path,
    ) -> io::Result<Option<File>> {
        // It is there already if something is mounted on it.
        target.create_dir_all(name)?;
        let copy = Dir::from_std_file(target.open(name)?.into_std());
        self.contents(&source.open_dir(original)?, &copy)?;
        Ok(Some(copy.into_std_file()))
    }

    /// Copies a file, or gives `None` for another name of a file that is already copied.
    fn file(
        &mut self,
        (source, original): Entry,
        target: &Dir,
        name: &Path,
        metadata: &Metadata,
    ) -> io::Result<Option<File>> {
        if metadata.nlink() > 1 {
            let first = self
                .linked
                .entry((metadata.dev(), metadata.ino()))
                .or_insert_with(|| self.at.clone());
            if *first != self.at && self.target.hard_link(first, target, name).is_ok() {
                return Ok(None);
            }
        }
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let original = source.open_with(original, &options)?.into_std();
        let create = || target.open_with(name, OpenOptions::new().write(true).create_new(true));
        let copy = replacing(target, name, create)?.into_std();
        holes::copy(&original, &copy, metadata.len(), || self.check_deadline()).map(|()| Some(copy))
    }

    /// Whose the copy is to be, unless it is ours.
    fn owner(&self, original: &Metadata) -> Option<(u32, u32)> {
        match self.origin {
            Origin::Operator { owner, .. } => owner,
            Origin::Agent => self.keeps_owners.then(|| (original.uid(), original.gid())),
        }
    }

    fn check_deadline(&self) -> io::Result<()> {
        if let Origin::Operator { deadline, .. } = self.origin {
            Ok(deadline.check()?)
        } else {
            Ok(())
        }
    }
}

/// Whether a path inside an artifact is left out. As `tar --exclude` has it, a pattern may match from
/// any folder down.
pub fn is_excluded(inside: &Path, patterns: &[Pattern]) -> bool {
    let path = Path::new(".").join(inside);
    let mut tails =
        (0..path.iter().count()).map(|start| PathBuf::from_iter(path.iter().skip(start)));
    inside != "" && tails.any(|tail| patterns.iter().any(|pattern| pattern.matches_path(&tail)))
}

/// What is in the way is removed and not written to, since it may be a link or a pipe.
pub(crate) fn replacing<T>(
    folder: &Dir,
    name: &Path,
    create: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            folder.remove_file(name).and_then(|()| create())
        }
        created => created,
    }
}
