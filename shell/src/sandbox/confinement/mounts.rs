//! Builds an environment's file system. Every mount is made while the host is in view, and is put
//! in its place only once the host is gone, so no link in an image can lead anywhere else.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::mount::{self, MountAttrFlags as Attributes, MountPropagationFlags, UnmountFlags};

use super::mount_calls::{attach, copy_of, copy_of_path, new_mount, restrict};
use super::{open_grant, path_of};
use crate::sandbox::Quota;
use crate::sandbox::keeper::protocol::{HostPath, Layout, Mount, Plan, Source, SystemEntry, User};

/// Where the one file system that takes all writes is mounted meanwhile. It hides nothing we need.
const SCRATCH: &str = "/proc/fs";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
const SHARED: u32 = 0o1777;
const PLAIN: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
const READ_ONLY: Attributes = PLAIN.union(Attributes::MOUNT_ATTR_RDONLY);

pub struct Built {
    /// The folder that takes the workspace's files, if it does not show them already.
    pub workspace: OwnedFd,
    pub shows_workspace: bool,
    pub disk: OwnedFd,
    /// A read grant is mounted in a way that lets commands connect to the sockets in it.
    pub exposes_sockets: bool,
}

enum Piece {
    Mount(OwnedFd),
    /// Covers what is there, if anything is.
    Mask(OwnedFd),
    Link(PathBuf),
}

struct Builder<'a> {
    user: &'a User,
    folders_made: usize,
    pieces: Vec<(PathBuf, Piece)>,
    exposes_sockets: bool,
}

pub fn build(layout: &Layout, plan: &Plan) -> Result<Built> {
    let umask = rustix::process::umask(Mode::empty());
    mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .context("cannot mount")?;
    let proc = new_mount("proc", &[], READ_ONLY).context("cannot mount /proc")?;
    let bytes = plan.quotas.limit(Quota::Disk);
    let (size, files) = (bytes.to_string(), (bytes >> 12).max(1024).to_string());
    attach(
        &new_mount(
            "tmpfs",
            &[("size", &size), ("nr_inodes", &files)],
            Attributes::MOUNT_ATTR_NODEV,
        )?,
        SCRATCH.as_ref(),
    )?;
    std::env::set_current_dir(SCRATCH)?;

    let mut builder = Builder {
        user: &layout.user,
        folders_made: 0,
        pieces: Vec::new(),
        exposes_sockets: false,
    };
    let (workspace, root) = (builder.users_folder(0o755)?, builder.folder(0o755)?);
    let overlaid = layout
        .beneath_workspace
        .as_ref()
        .and_then(|lower| builder.writable_overlay(lower).ok());
    overlaid
        .iter()
        .try_for_each(|overlay| attach(overlay, &workspace))?;
    let disk = builder.devices().context("cannot make /dev")?;
    for mount in &layout.mounts {
        builder
            .prepare(mount, &workspace)
            .with_context(|| format!("cannot mount {}", mount.target.display()))?;
    }
    let root_mount = match &layout.image_root {
        Some(path) => builder
            .writable_overlay(&HostPath {
                path: path.clone(),
                hidden: Vec::new(),
            })
            .context("cannot mount the image")?,
        None => copy_of(&File::open(&root)?.into(), PLAIN)?,
    };
    let workspace = File::open(workspace)?.into();
    attach(&root_mount, &root)?;
    leave_host_for(&root).context("cannot change the root")?;

    for (path, text) in &layout.files {
        replace_file(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    for (target, piece) in &builder.pieces {
        place(piece, target).with_context(|| format!("cannot mount {}", target.display()))?;
    }
    if !layout.workdir.is_dir() {
        create_folders(&layout.workdir)
            .and_then(|()| {
                chown(
                    &layout.workdir,
                    Some(layout.user.uid),
                    Some(layout.user.gid),
                )
            })
            .with_context(|| {
                format!(
                    "cannot create the working folder {}",
                    layout.workdir.display()
                )
            })?;
    }
    create_folder(&plan.state_folder, SHARED)?;
    // Last, so that no path above could pass through one of our descriptors.
    place(&Piece::Mount(proc), "/proc".as_ref())?;
    if layout.image_root.is_none() {
        restrict(&root_mount, READ_ONLY, 0)?;
    }
    rustix::process::umask(if layout.image_root.is_some() {
        Mode::from_raw_mode(0o022)
    } else {
        umask
    });
    Ok(Built {
        workspace,
        shows_workspace: overlaid.is_some(),
        disk,
        exposes_sockets: builder.exposes_sockets,
    })
}

impl Builder<'_> {
    /// A new folder on the scratch file system.
    fn folder(&mut self, mode: u32) -> io::Result<PathBuf> {
        self.folders_made += 1;
        let path = PathBuf::from(self.folders_made.to_string());
        create_folder(&path, mode).map(|()| path)
    }

    fn users_folder(&mut self, mode: u32) -> io::Result<PathBuf> {
        let path = self.folder(mode)?;
        chown(&path, Some(self.user.uid), Some(self.user.gid)).map(|()| path)
    }

    fn add(&mut self, target: impl Into<PathBuf>, mount: OwnedFd) {
        self.pieces.push((target.into(), Piece::Mount(mount)));
    }

    /// Gives `/dev/shm`.
    fn devices(&mut self) -> io::Result<OwnedFd> {
        let options = [("size", "8m"), ("nr_inodes", "1024"), ("mode", "755")];
        self.add("/dev", new_mount("tmpfs", &options, PLAIN)?);
        for path in DEVICES.map(|name| Path::new("/dev").join(name)) {
            // A device can still be written, but its mode and owner are the host's.
            let device = copy_of_path(&path, Attributes::MOUNT_ATTR_RDONLY)?;
            self.add(path, device);
        }
        for (name, target) in DEVICE_LINKS {
            self.pieces
                .push((Path::new("/dev").join(name), Piece::Link(target.into())));
        }
        // Terminals come from one pool for the whole machine.
        let options = [("ptmxmode", "666"), ("mode", "620"), ("max", "256")];
        self.add(
            "/dev/pts",
            new_mount("devpts", &options, Attributes::MOUNT_ATTR_NOSUID)?,
        );
        let shared_memory = copy_of_path(&self.folder(SHARED)?, PLAIN)?;
        self.add("/dev/shm", shared_memory.try_clone()?);
        Ok(shared_memory)
    }

    fn prepare(&mut self, Mount { target, source }: &Mount, workspace: &Path) -> Result<()> {
        let mount = match source {
            Source::System(SystemEntry::Shared) => copy_of_path(target, READ_ONLY)?,
            Source::System(SystemEntry::Link(link)) => {
                self.pieces
                    .push((target.clone(), Piece::Link(link.clone())));
                return Ok(());
            }
            Source::Empty(mode) => copy_of_path(&self.users_folder(*mode)?, PLAIN)?,
            Source::Workspace => copy_of_path(workspace, PLAIN)?,
            Source::Readable(grant) => return self.grant(grant, false),
            Source::Writable(grant) => return self.grant(grant, true),
        };
        self.add(target, mount);
        Ok(())
    }

    fn grant(&mut self, grant: &HostPath, writable: bool) -> Result<()> {
        // What is missing or out of our own reach is out of a command's too.
        let Ok(source) = open_grant(&grant.path) else {
            return Ok(());
        };
        match (writable, file_type(&source)?) {
            (true, _) | (false, FileType::RegularFile) => {}
            // Through an overlay, the host's sockets and pipes lead nowhere. One cannot be laid
            // over a folder that has mounts in it.
            (false, FileType::Directory) => match self.overlay(grant, false) {
                Ok(overlay) => {
                    self.add(&grant.path, overlay);
                    return Ok(());
                }
                Err(_) => self.exposes_sockets = true,
            },
            (false, _) => return Ok(()),
        }
        let attributes = if writable {
            Attributes::MOUNT_ATTR_NOSUID
        } else {
            READ_ONLY
        };
        self.add(&grant.path, copy_of(&source, attributes)?);
        // A mount cannot be renamed. Otherwise a command could move what is hidden, for a later run to see.
        let above: BTreeSet<_> = grant
            .hidden
            .iter()
            .flat_map(|hidden| hidden.ancestors().skip(1))
            .collect();
        for folder in above.iter().skip(1).map(|folder| grant.path.join(folder)) {
            if let Ok(source) = open_grant(&folder) {
                self.add(folder, copy_of(&source, attributes)?);
            }
        }
        for hidden in grant.hidden.iter().map(|hidden| grant.path.join(hidden)) {
            let blank = self.folder(0o555)?;
            let mask = copy_of_path(
                if hidden.is_dir() {
                    &blank
                } else {
                    "/dev/null".as_ref()
                },
                READ_ONLY,
            )?;
            self.pieces.push((hidden, Piece::Mask(mask)));
        }
        Ok(())
    }

    fn writable_overlay(&mut self, lower: &HostPath) -> Result<OwnedFd> {
        let has_attributes =
            rustix::fs::setxattr(".", "user.trial", b"", XattrFlags::empty()).is_ok();
        ensure!(
            has_attributes,
            "tmpfs has no user attributes before Linux 6.6"
        );
        self.overlay(lower, true)
    }

    fn overlay(&mut self, lower: &HostPath, writable: bool) -> Result<OwnedFd> {
        let source = open_grant(&lower.path)?;
        let top = self.folder(rustix::fs::fstat(&source)?.st_mode & 0o7777)?;
        for hidden in &lower.hidden {
            white_out(&lower.path, &top, hidden)?;
        }
        let (source, top) = (path_of(&source), top.display().to_string());
        Ok(if writable {
            let work = self.folder(0o700)?.display().to_string();
            let options = [
                ("lowerdir", &*source),
                ("upperdir", &top),
                ("workdir", &work),
                ("userxattr", ""),
            ];
            new_mount("overlay", &options, Attributes::MOUNT_ATTR_NODEV)?
        } else {
            new_mount(
                "overlay",
                &[("lowerdir", &format!("{top}:{source}")), ("userxattr", "")],
                READ_ONLY,
            )?
        })
    }
}

/// Marks a path in an overlay's top layer as removed from the `lower` one.
fn white_out(lower: &Path, top: &Path, hidden: &Path) -> io::Result<()> {
    let above: Vec<_> = hidden.ancestors().skip(1).collect();
    for folder in above
        .into_iter()
        .rev()
        .filter(|folder| !top.join(folder).exists())
    {
        match lower.join(folder).symlink_metadata() {
            Ok(original) if original.is_dir() => {
                create_folder(&top.join(folder), original.permissions().mode())?
            }
            _ => return Ok(()),
        }
    }
    match rustix::fs::mknodat(
        CWD,
        top.join(hidden),
        FileType::CharacterDevice,
        Mode::empty(),
        0,
    ) {
        Err(rustix::io::Errno::EXIST | rustix::io::Errno::NOTDIR) => Ok(()),
        result => Ok(result?),
    }
}

fn leave_host_for(root: &Path) -> io::Result<()> {
    std::env::set_current_dir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn place(piece: &Piece, target: &Path) -> io::Result<()> {
    let create = || match piece {
        Piece::Link(link) => symlink(link, target),
        Piece::Mount(mount) if file_type(mount)? == FileType::Directory => {
            create_folder(target, 0o755)
        }
        Piece::Mount(_) => Ok(rustix::fs::mknodat(
            CWD,
            target,
            FileType::RegularFile,
            Mode::from_raw_mode(0o644),
            0,
        )?),
        Piece::Mask(_) => Ok(()),
    };
    let created = create().or_else(|error| match (error.kind(), target.parent()) {
        (io::ErrorKind::NotFound, Some(parent)) => create_folders(parent).and_then(|()| create()),
        _ => Err(error),
    });
    match (piece, created) {
        (_, Err(error)) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        (Piece::Link(_), _) => Ok(()),
        (Piece::Mask(_), _) if !target.exists() => Ok(()),
        (Piece::Mount(mount) | Piece::Mask(mount), _) => attach(mount, target),
    }
}

fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(create_folders).transpose()?;
    // In an image it is often a link to something that a running system would have.
    drop(fs::remove_file(path));
    fs::write(path, text)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::mkdir(path, Mode::from_raw_mode(mode))?)
}

fn create_folders(path: &Path) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o755)
        .create(path)
}

fn file_type(file: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}
