//! Builds an environment's file system. Every mount is made while the host is in view, and is put
//! in its place only once the host is gone, so no link in an image can lead anywhere else.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, OFlags, XattrFlags};
use rustix::mount::{self, MountAttrFlags as Attributes, MountPropagationFlags, UnmountFlags};
use tracing::{debug, trace};

use super::calls::{open_grant, open_plainly};
use super::mount_calls::{attach, copy_of, copy_of_path, new_mount, restrict};
use super::mount_plan::{self, Filling, PLAIN, READ_ONLY, Step};
use super::pins::pin;
use super::{overlays, proc};
use crate::protocol::{AnyPath, Descriptor, HostPath, Label, Layout, Plan, Powers, Source, User};

/// Where a tmpfs is mounted meanwhile. It hides nothing we need.
const SCRATCH: &str = "/proc/fs";
/// The folder there that takes the commands' writes. The host's is mounted on it, if there is one.
const WRITES: &str = "writes";
const SHARED: u32 = 0o1777;

pub struct Built {
    pub descriptors: Vec<(Descriptor, OwnedFd)>,
    pub shared_memory: OwnedFd,
    /// The host's folder of writes, and the writable volumes.
    pub on_host: Vec<OwnedFd>,
    /// The devices of the writable overlays.
    pub overlays: Vec<u64>,
    /// The pipe that is an image's log.
    pub log: Option<OwnedFd>,
    /// A read grant is mounted in a way that lets commands connect to the sockets in it.
    pub exposes_sockets: bool,
}

enum Piece {
    Mount(OwnedFd),
    /// Covers what is there, if anything is.
    Mask(OwnedFd),
    Link(PathBuf),
}

struct Overlay {
    merged: PathBuf,
    upper: PathBuf,
}

struct Builder<'a> {
    user: &'a User,
    folders_made: usize,
    pieces: Vec<(PathBuf, Piece)>,
    on_host: Vec<OwnedFd>,
    overlays: Vec<u64>,
    exposes_sockets: bool,
}

pub fn build(layout: &Layout, plan: &Plan, is_proc_writable: bool) -> Result<Built> {
    let umask = rustix::process::umask(Mode::empty());
    mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .context("cannot mount")?;
    let of_proc = if is_proc_writable { PLAIN } else { READ_ONLY };
    let proc = new_mount("proc", &[], of_proc).context("cannot mount /proc")?;
    let bytes = layout.writes.memory_bytes;
    let (size, files) = (bytes.to_string(), (bytes >> 12).max(1024).to_string());
    let options = [("size", &*size), ("nr_inodes", &files)];
    let scratch = new_mount("tmpfs", &options, Attributes::MOUNT_ATTR_NODEV)?;
    attach(&scratch, SCRATCH.as_ref())?;
    std::env::set_current_dir(SCRATCH)?;
    create_folder(WRITES.as_ref(), 0o700)?;

    let mut builder = Builder {
        user: &layout.user,
        folders_made: 0,
        pieces: Vec::new(),
        on_host: Vec::new(),
        overlays: Vec::new(),
        exposes_sockets: false,
    };
    if let Some(folder) = &layout.writes.folder {
        let folder = copy_of(&open_grant(folder)?, Attributes::MOUNT_ATTR_NODEV)?;
        attach(&folder, WRITES.as_ref())?;
        builder.on_host.push(copy_of_path(WRITES.as_ref(), PLAIN)?);
    }
    let (mut descriptors, root) = (Vec::new(), builder.folder(0o755)?);
    let overlaid = layout.beneath_workspace.as_ref().and_then(|lower| {
        let made = builder.overlay(lower, &[], true);
        made.inspect_err(|error| debug!("the workspace gets no overlay: {error:#}"))
            .ok()
    });
    let workspace = match overlaid {
        Some(overlay) => overlay.merged,
        None if layout
            .mounts
            .iter()
            .any(|it| matches!(it.source, Source::Workspace)) =>
        {
            let folder = builder.users_folder(0o755)?;
            descriptors.push((Descriptor::EmptyWorkspace, File::open(&folder)?.into()));
            folder
        }
        None => PathBuf::new(),
    };
    let shared_memory =
        copy_of_path(&builder.folder(SHARED)?, PLAIN).context("cannot make /dev")?;
    builder.prepare_all(
        &mount_plan::steps(&layout.mounts, layout.user.powers),
        (&workspace, &shared_memory),
    )?;
    let (mut files, mut log) = (root.clone(), None);
    if let Some(image) = &layout.image
        && let [top, beneath @ ..] = &image.layers[..]
    {
        let (path, hidden) = (top.clone(), Vec::new());
        let top = HostPath { path, hidden };
        let mut mount = |writable| {
            builder
                .overlay(&top, beneath, writable)
                .context("cannot mount the image")
        };
        let Overlay { merged, upper } = mount(true)?;
        files = merged;
        if image.is_compared {
            descriptors.push((Descriptor::Image, File::open(mount(false)?.merged)?.into()));
        }
        descriptors.push((Descriptor::Upper, File::open(upper)?.into()));
        let folder = builder.folder(0o755)?;
        log = Some((proc::make_log(&folder)?, copy_of_path(&folder, READ_ONLY)?));
    }
    let attributes = if log.is_some() {
        Attributes::MOUNT_ATTR_NODEV
    } else {
        PLAIN
    };
    let root_mount = copy_of_path(&files, attributes)?;
    attach(&root_mount, &root)?;
    leave_host_for(&root).context("cannot change the root")?;

    for (AnyPath(path), label) in layout.image.iter().flat_map(|image| &image.labels) {
        apply(label, path, layout.user.powers)
            .with_context(|| format!("cannot label {}", path.display()))?;
    }
    for (path, text) in &layout.files {
        replace_file(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    for mount in &layout.mounts {
        if matches!(&mount.source, Source::Volume(volume) if volume.is_seeded) {
            let beneath = open_plainly(&mount.target, OFlags::DIRECTORY).ok();
            descriptors.extend(beneath.map(|it| (Descriptor::Beneath(mount.target.clone()), it)));
        }
    }
    for place in &layout.program_places {
        let is_mounted_on = layout.mounts.iter().any(|it| it.target == *place);
        let folder = place.parent().filter(|_| is_mounted_on).unwrap_or(place);
        pin(folder).with_context(|| format!("cannot mount {}", folder.display()))?;
    }
    for (target, piece) in &builder.pieces {
        trace!("mounting {}", target.display());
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
    if is_proc_writable {
        proc::freeze_the_machines_entries().context("cannot mount in /proc")?;
    }
    match &log {
        Some((_, folder)) => proc::place_log(folder).context("cannot mount in /proc")?,
        None => restrict(&root_mount, READ_ONLY, 0)?,
    }
    rustix::process::umask(if layout.image.is_some() {
        Mode::from_raw_mode(0o022)
    } else {
        umask
    });
    Ok(Built {
        descriptors,
        shared_memory,
        on_host: builder.on_host,
        overlays: builder.overlays,
        log: log.map(|(pipe, _)| pipe),
        exposes_sockets: builder.exposes_sockets,
    })
}

impl Builder<'_> {
    /// A new folder on the tmpfs.
    fn folder(&mut self, mode: u32) -> io::Result<PathBuf> {
        self.folder_in(SCRATCH.as_ref(), mode)
    }

    /// A new folder for commands to write in.
    fn writable_folder(&mut self, mode: u32) -> io::Result<PathBuf> {
        self.folder_in(&Path::new(SCRATCH).join(WRITES), mode)
    }

    fn folder_in(&mut self, parent: &Path, mode: u32) -> io::Result<PathBuf> {
        self.folders_made += 1;
        let path = parent.join(self.folders_made.to_string());
        create_folder(&path, mode).map(|()| path)
    }

    fn users_folder(&mut self, mode: u32) -> io::Result<PathBuf> {
        let path = self.writable_folder(mode)?;
        chown(&path, Some(self.user.uid), Some(self.user.gid)).map(|()| path)
    }

    /// Readies what each step mounts. `own` is the workspace's folder, and the mount of `/dev/shm`.
    fn prepare_all(&mut self, steps: &[Step], own: (&Path, &OwnedFd)) -> Result<()> {
        steps.iter().try_for_each(|(target, filling)| {
            self.prepare(target, filling, own)
                .with_context(|| format!("cannot mount {}", target.display()))
        })
    }

    /// What is missing or out of our own reach is out of a command's too, so it is passed over.
    fn prepare(
        &mut self,
        target: &Path,
        filling: &Filling,
        own @ (workspace, shared_memory): (&Path, &OwnedFd),
    ) -> Result<()> {
        let piece = match filling {
            Filling::New(kind, options, attributes) => {
                Piece::Mount(new_mount(kind, options, *attributes)?)
            }
            Filling::System(attributes) => Piece::Mount(copy_of_path(target, *attributes)?),
            Filling::Link(link) => Piece::Link(link.into()),
            Filling::Empty(mode) => Piece::Mount(copy_of_path(&self.users_folder(*mode)?, PLAIN)?),
            Filling::Files(files) => {
                let folder = self.folder(0o755)?;
                for (name, text) in *files {
                    replace_file(&folder.join(name), text)?;
                }
                Piece::Mount(copy_of_path(&folder, READ_ONLY)?)
            }
            Filling::SharedMemory => Piece::Mount(shared_memory.try_clone()?),
            Filling::Workspace => Piece::Mount(copy_of_path(workspace, PLAIN)?),
            Filling::Volume(volume) => {
                let source = open_grant(&volume.path)?;
                if !volume.is_read_only {
                    self.on_host.push(copy_of(&source, PLAIN)?);
                }
                Piece::Mount(copy_of(
                    &source,
                    if volume.is_read_only {
                        READ_ONLY
                    } else {
                        PLAIN
                    },
                )?)
            }
            Filling::Pin(attributes) => match open_grant(target) {
                Ok(folder) => Piece::Mount(copy_of(&folder, *attributes)?),
                Err(_) => return Ok(()),
            },
            Filling::Mask if target.is_dir() => {
                Piece::Mask(copy_of_path(&self.folder(0o555)?, READ_ONLY)?)
            }
            Filling::Mask => Piece::Mask(copy_of_path("/dev/null".as_ref(), READ_ONLY)?),
            Filling::Grant {
                grant,
                attributes,
                covers,
            } => {
                let Ok(source) = open_grant(&grant.path) else {
                    return Ok(());
                };
                let overlay = match (*attributes == READ_ONLY, file_type(&source)?) {
                    (false, _) | (true, FileType::RegularFile) => None,
                    // Through an overlay, the host's sockets and pipes lead nowhere. One cannot be
                    // laid over a folder that has mounts in it.
                    (true, FileType::Directory) => self
                        .overlay(grant, &[], false)
                        .inspect_err(|_| self.exposes_sockets = true)
                        .ok(),
                    (true, _) => return Ok(()),
                };
                let Some(overlay) = overlay else {
                    self.pieces
                        .push((target.into(), Piece::Mount(copy_of(&source, *attributes)?)));
                    let first = self.pieces.len();
                    self.prepare_all(covers, own)?;
                    // They have the host's paths, and a program's files lie elsewhere here.
                    for (place, _) in &mut self.pieces[first..] {
                        *place = target.join(place.strip_prefix(&grant.path)?);
                    }
                    return Ok(());
                };
                Piece::Mount(copy_of_path(&overlay.merged, READ_ONLY)?)
            }
        };
        self.pieces.push((target.into(), piece));
        Ok(())
    }

    /// Mounts an overlay on a new folder. `beneath` are further layers, below `lower`.
    fn overlay(
        &mut self,
        lower: &HostPath,
        beneath: &[PathBuf],
        writable: bool,
    ) -> Result<Overlay> {
        let paths = [&lower.path].into_iter().chain(beneath);
        let mut layers = paths
            .map(|it| open_grant(it))
            .collect::<Result<Vec<_>, _>>()?;
        let mode = rustix::fs::fstat(&layers[0])?.st_mode & 0o7777;
        let upper = if writable {
            self.writable_folder(mode)
        } else {
            self.folder(mode)
        }?;
        for hidden in &lower.hidden {
            hide(&lower.path, &upper, hidden)?;
        }
        let merged = self.folder(0o755)?;
        if !writable {
            layers.insert(0, open_grant(&upper)?);
            overlays::mount(&layers, None, &merged)?;
            return Ok(Overlay { merged, upper });
        }
        let work = self.writable_folder(0o700)?;
        let has_attributes =
            rustix::fs::setxattr(&work, "user.probe", b"", XattrFlags::empty()).is_ok();
        ensure!(
            has_attributes,
            "tmpfs has no user attributes before Linux 6.6"
        );
        overlays::mount(&layers, Some([&upper, &work]), &merged)?;
        self.overlays.push(rustix::fs::stat(&merged)?.st_dev);
        Ok(Overlay { merged, upper })
    }
}

fn apply(label: &Label, path: &Path, powers: Powers) -> io::Result<()> {
    match (label, powers) {
        (Label::Folder(mode), _) => {
            drop(fs::remove_file(path));
            create_folder(path, *mode)
        }
        (Label::Owner(uid, gid), Powers::Container(range)) => {
            lchown(path, Some(range.nearest(*uid)), Some(range.nearest(*gid)))
        }
        (Label::Mode(mode), _) => fs::set_permissions(path, Permissions::from_mode(*mode)),
        (Label::Capabilities(value), Powers::Container(_) | Powers::LoneRoot) => {
            match rustix::fs::lsetxattr(path, "security.capability", value, XattrFlags::empty()) {
                // A malformed one would give nothing under Docker either.
                Err(rustix::io::Errno::INVAL) => Ok(()),
                result => Ok(result?),
            }
        }
        _ => Ok(()),
    }
}

/// Marks a path in an overlay's top layer as removed from the `lower` one.
fn hide(lower: &Path, top: &Path, hidden: &Path) -> io::Result<()> {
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
    match overlays::white_out(&top.join(hidden)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EEXIST | libc::ENOTDIR)) => Ok(()),
        marked => marked,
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
