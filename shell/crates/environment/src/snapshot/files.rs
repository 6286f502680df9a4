//! The files that a container's commands can change, as the shell reaches them. Commands may go on
//! meanwhile, so no path here passes through a link or into a mount.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};
use nexus_base::Deadline;
use nexus_container::protocol::{Label, Purpose};
use nexus_container::{confinement, open_folder};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::container::{Container, TIMEOUT};
use crate::workspace::Workspace;
use crate::{checks, layout};

/// A command may just have put a link or a pipe in a file's place.
const WARILY: OFlags = OFlags::NOFOLLOW
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

/// A file system of the container's: its root, its workspace or a volume.
pub(super) struct Area {
    pub place: PathBuf,
    pub now: Dir,
    /// What it began as, if that is known.
    pub before: Option<Dir>,
    /// The layer that has all of its changes, if it is an overlay.
    pub upper: Option<Dir>,
    /// Whether it began with files that nothing here can show.
    pub is_volume: bool,
}

/// Paths are absolute. The workspace is at its place under namespaces, in every tier.
pub struct Files {
    /// Outer ones first.
    pub(super) areas: Vec<Area>,
    /// The whole file system as commands see it.
    pub(super) root: Dir,
    /// The image, or else the host's system.
    pub(super) system: Dir,
    pub workdir: PathBuf,
    /// The working folder and the tests, by the paths that commands use.
    pub(super) real_workdir: PathBuf,
    pub(super) tests: PathBuf,
    /// The files that we wrote into it.
    pub(super) given: BTreeMap<PathBuf, String>,
    /// Those that we touched without changing their bytes.
    pub(super) labelled: Vec<PathBuf>,
    pub(super) hidden: Vec<PathBuf>,
    pub(super) filled_at: SystemTime,
    /// A time, in seconds, before anything was written in it.
    pub(super) began_at: i64,
    /// Whether its files have owners of their own, and whether a wrong one must be refused.
    pub(super) has_owners: bool,
    pub(super) needs_owners: bool,
    init: Option<Pid>,
    unlocked: RefCell<Vec<(PathBuf, Permissions)>>,
    /// The folder that was found last. Paths come in order, so the next is likely to lie there too.
    last: RefCell<Option<(PathBuf, Rc<Dir>)>>,
}

impl Files {
    /// Gives `None` while nothing of the container exists.
    pub fn of(container: &Container) -> io::Result<Option<Self>> {
        let (blueprint, Some(filled_at)) = (&container.blueprint, container.filled_at()) else {
            return Ok(None);
        };
        let (spec, namespaces) = (&blueprint.spec, container.namespaces());
        let on_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
        let open = |path: &Path| match namespaces.map(|it| &it.init) {
            Some(init) => {
                let deadline = Deadline::after(TIMEOUT);
                let plainly = init.open_folder(path, Purpose::Download, deadline);
                plainly.or_else(|_| init.open_folder(path, Purpose::List, deadline))
            }
            None => on_host(path),
        };
        let area = |place: &Path, now| Area {
            place: place.to_owned(),
            now,
            before: None,
            upper: None,
            is_volume: false,
        };
        let copy = |folder: Option<&Dir>| folder.map(Dir::try_clone).transpose();
        let (top, workdir) = (Path::new("/"), container.workdir());
        let (root, image) = (open(top)?, namespaces.and_then(|it| it.image.as_ref()));
        let real_workdir =
            namespaces.map_or_else(|| blueprint.host_workspace(), |_| workdir.clone());
        let given = spec.files.iter();
        let mut given =
            BTreeMap::from_iter(given.map(|(path, it)| (workdir.join(path), it.clone())));
        let (mut areas, mut hidden) = (Vec::new(), vec![layout::MOUNT_TABLE.into()]);
        if let Some(upper) = copy(namespaces.and_then(|it| it.upper.as_ref()))? {
            areas.push(Area {
                before: copy(image)?,
                upper: Some(upper),
                ..area(top, root.try_clone()?)
            });
            let user = blueprint.user(&container.phase.actor);
            given.extend(layout::generated_files(blueprint, &user));
        }
        let workspace = spec.workspace.as_ref().map(Workspace::path);
        if workspace.is_some() || spec.image.is_none() {
            let withheld = workspace.iter().flat_map(|it| blueprint.view.hidden_in(it));
            hidden.extend(withheld.map(|path| workdir.join(path)));
            areas.push(Area {
                before: workspace.map(on_host).transpose()?,
                ..area(&workdir, open(&real_workdir)?)
            });
        }
        for mount in spec.site.mounts.iter().filter(|it| !it.is_read_only) {
            areas.extend(open(&mount.target).map(|now| Area {
                is_volume: true,
                ..area(&mount.target, now)
            }));
        }
        areas.sort_by_key(|area| area.place.iter().count());
        let labels = spec.image.iter().flat_map(|image| &image.facts.labels);
        let labelled = labels.filter(|(_, label)| matches!(label, Label::Capabilities(_)));
        Ok(Some(Self {
            areas,
            system: copy(image)?.map_or_else(|| root.try_clone(), Ok)?,
            root,
            workdir,
            real_workdir,
            tests: checks::place_of_tests(container),
            given,
            labelled: labelled.map(|(path, _)| top.join(&path.0)).collect(),
            hidden,
            filled_at,
            // The kernel's clock for files lags.
            began_at: blueprint.folder.created_at.as_second() - 1,
            has_owners: spec.image.is_some(),
            needs_owners: spec.is_task && !blueprint.view.grants.one_user,
            init: namespaces.map(|it| it.init.pid),
            last: RefCell::default(),
            unlocked: RefCell::default(),
        }))
    }

    pub fn root(&self) -> &Dir {
        &self.root
    }

    /// Works with the rights of the container's root. Every other method expects to be called here.
    pub fn as_root<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        self.last.take();
        if let Some(init) = self.init {
            return confinement::as_root_beside(init, work);
        }
        let done = work();
        // On the host, the workspace is the one area.
        for area in &self.areas {
            for (place, mode) in self.unlocked.take().into_iter().rev() {
                drop(area.now.set_permissions(place, mode));
            }
        }
        Ok(done)
    }

    /// The innermost area that holds the path, and the rest of the path.
    pub(super) fn area_of<'a>(&self, path: &'a Path) -> io::Result<(&Area, &'a Path)> {
        let mut areas = self.areas.iter().rev();
        let found = areas.find_map(|area| Some((area, path.strip_prefix(&area.place).ok()?)));
        Ok(found.ok_or(Errno::XDEV)?)
    }

    /// The folder that holds the path, and its name there. An area's own name is `.`.
    pub(super) fn locate<'a>(&self, path: &'a Path) -> io::Result<(Rc<Dir>, &'a Path)> {
        let (area, inner) = self.area_of(path)?;
        let (Some(above), Some(name)) = (inner.parent(), inner.file_name()) else {
            self.last.take();
            return Ok((area.now.try_clone()?.into(), Path::new(".")));
        };
        let (parent, name) = (area.place.join(above), Path::new(name));
        let folder = match self.last.take() {
            Some((known, folder)) if known == parent => folder,
            _ => {
                let enter = |folder, name| area.enter(&folder, Path::new(name));
                above.iter().try_fold(area.now.try_clone()?, enter)?.into()
            }
        };
        self.last.replace(Some((parent, Rc::clone(&folder))));
        if area.is_mount(&folder, name) {
            return Err(Errno::XDEV.into());
        }
        Ok((folder, name))
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let (folder, name) = self.locate(path)?;
        folder.symlink_metadata(name)
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.insisting(path, open_in)
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.insisting(path, |folder, name| folder.remove_file(name))
    }

    fn insisting<T>(&self, path: &Path, act: fn(&Dir, &Path) -> io::Result<T>) -> io::Result<T> {
        let attempt = || {
            self.locate(path)
                .and_then(|(folder, name)| act(&folder, name))
        };
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.unlock(path).and_then(|()| attempt())
            }
            done => done,
        }
    }

    /// Outside namespaces we have no more rights than the command that may have shut a path, so we
    /// open it up until [`Self::as_root`] ends.
    pub(super) fn unlock(&self, path: &Path) -> io::Result<()> {
        if self.init.is_some() {
            return Ok(());
        }
        let (area, inner) = self.area_of(path)?;
        let from_the_top = Vec::from_iter(inner.ancestors());
        for place in from_the_top
            .into_iter()
            .rev()
            .map(|it| Path::new(".").join(it))
        {
            let found = area.now.symlink_metadata(&place)?;
            let needed = if found.is_dir() { 0o700 } else { 0o400 };
            if found.mode() & needed != needed {
                area.now
                    .set_permissions(&place, Permissions::from_mode(found.mode() | needed))?;
                self.unlocked
                    .borrow_mut()
                    .push((place, found.permissions()));
            }
        }
        Ok(())
    }

    /// A file's bytes, unless they are over the limit.
    pub fn read(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        read_whole(self.open(path).ok()?, max_bytes)
    }

    pub fn read_link(&self, path: &Path) -> Option<PathBuf> {
        let (folder, name) = self.locate(path).ok()?;
        folder.read_link_contents(name).ok()
    }

    /// Writes over a part of a file.
    pub fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (folder, name) = self.locate(path)?;
        let file = rustix::fs::openat(folder, name, WARILY | OFlags::WRONLY, Mode::empty())?;
        File::from(file).write_all_at(bytes, offset)
    }

    /// What a file held at the start, unless that is over the limit.
    pub fn read_original(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        match self.given.get(path) {
            Some(text) => Some(text.clone().into_bytes()),
            None => read_whole(self.open_original(path)?, max_bytes),
        }
    }

    /// Whether a file or a link has the bytes that it began with.
    pub fn has_original_content(&self, path: &Path) -> bool {
        let compare = || {
            if let Some(text) = self.given.get(path) {
                return Some(self.read(path, text.len() as u64)? == text.as_bytes());
            }
            let (area, inner) = self.area_of(path).ok()?;
            match area.before.as_ref()?.read_link_contents(inner) {
                Ok(target) => Some(self.read_link(path)? == target),
                Err(_) => have_same_bytes(&self.open_original(path)?, &self.open(path).ok()?).ok(),
            }
        };
        compare() == Some(true)
    }

    fn open_original(&self, path: &Path) -> Option<File> {
        let (area, inner) = self.area_of(path).ok()?;
        let folder = area.before.as_ref()?;
        let folder = folder.open_dir(Path::new(".").join(inner.parent()?)).ok()?;
        open_in(&folder, inner.file_name()?.as_ref()).ok()
    }
}

impl Area {
    /// Whether something else is mounted on this name. Checks pin some of the root's own folders in
    /// place by mounting them on themselves.
    pub fn is_mount(&self, folder: &Dir, name: &Path) -> bool {
        let is_pin = || {
            let both = folder
                .symlink_metadata(name)
                .ok()
                .zip(self.now.dir_metadata().ok());
            self.upper.is_some() && both.is_some_and(|(it, top)| it.dev() == top.dev())
        };
        confinement::is_mount_point(folder, name) && !is_pin()
    }

    pub fn enter(&self, folder: &Dir, name: &Path) -> io::Result<Dir> {
        if self.is_mount(folder, name) {
            return Err(Errno::XDEV.into());
        }
        Ok(open_folder(folder, name)?.into())
    }
}

/// Opens a file or a folder for reading.
pub(super) fn open_in(folder: &Dir, name: &Path) -> io::Result<File> {
    Ok(rustix::fs::openat(folder, name, WARILY, Mode::empty())?.into())
}

fn read_whole(file: File, max_bytes: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= max_bytes).then_some(bytes)
}

fn have_same_bytes(one: &File, other: &File) -> io::Result<bool> {
    const PIECE_BYTES: u64 = 64 << 10;
    let mut is_same = one.metadata()?.len() == other.metadata()?.len();
    while is_same {
        let mut pieces = [Vec::new(), Vec::new()];
        one.take(PIECE_BYTES).read_to_end(&mut pieces[0])?;
        other.take(PIECE_BYTES).read_to_end(&mut pieces[1])?;
        is_same = pieces[0] == pieces[1];
        if pieces[0].is_empty() {
            break;
        }
    }
    Ok(is_same)
}
