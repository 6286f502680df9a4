//! All that a container is made from, and what follows from that alone.

use std::collections::BTreeSet;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use nexus_base::{lock, paths};
use nexus_container::protocol::{IdRange, Network, User, Volume};
use nexus_container::{Quota, confinement};
use nexus_image::{Cache, WorkFolder};
use nexus_record::RunFolder;

use crate::connection::Init;
use crate::site::{VolumeMount, VolumeSource};
use crate::spec::{Actor, ContainerSpec};
use crate::view::HostView;
use crate::workspace::WorkspaceSize;
use crate::{disk, network, users};

pub const HOME_FOLDER: &str = "home";
pub const TEMP_FOLDER: &str = "tmp";

pub struct Blueprint {
    pub spec: ContainerSpec,
    pub view: HostView,
    /// The folder of the container's files, unless namespaces hold them.
    pub folder: Arc<RunFolder>,
    /// The folder of the trial's volumes, if it has any.
    pub volumes: Option<Arc<WorkFolder>>,
    /// The sum of the disk quotas of the trial's other containers.
    pub disk_of_others: u64,
    /// The container whose network it is in.
    pub beside: Option<Arc<Init>>,
}

/// Who acts in a container now.
#[derive(Default)]
pub struct CurrentPhase {
    pub actor: Actor,
    /// While checks run with a home and a temp folder of their own, the folder that holds those.
    pub checks_folder: Option<PathBuf>,
}

impl Blueprint {
    pub fn is_unconfined(&self) -> bool {
        self.view.grants.allow_all && self.spec.image.is_none()
    }

    pub fn network(&self) -> Network {
        network::plan(&self.spec, &self.view.grants)
    }

    pub fn flag_that_needs_namespaces(&self) -> Option<&'static str> {
        self.spec.flag_that_needs_namespaces(&self.view.grants)
    }

    /// The workspace's size, or `None` if there is no workspace, or it must be copied.
    pub fn workspace_size(&self) -> Option<WorkspaceSize> {
        let workspace = self
            .spec
            .workspace
            .as_ref()
            .filter(|_| !self.spec.copies_workspace)?;
        Some(workspace.size(|| self.view.hidden_in(workspace.path())))
    }

    /// Where the workspace is copied to, for tools that work on the host.
    pub fn host_workspace(&self) -> PathBuf {
        self.folder.path.join(RunFolder::WORKSPACE_FOLDER)
    }

    /// The folders of the run's that are its agent's.
    pub fn own_host_folders(&self) -> [PathBuf; 3] {
        [RunFolder::WORKSPACE_FOLDER, HOME_FOLDER, TEMP_FOLDER]
            .map(|name| self.folder.path.join(name))
    }

    /// Where a volume lies on the host.
    pub fn volume(&self, mount: &VolumeMount) -> Volume {
        let folder = self.volumes.as_ref().map_or(Path::new(""), |it| it.path());
        let path = match &mount.source {
            VolumeSource::Original(path) => path.clone(),
            VolumeSource::Volume(index, inner) => folder.join(index.to_string()).join(inner),
            VolumeSource::Seeded(index) => folder.join(index.to_string()),
        };
        Volume {
            path: paths::normalise(&path),
            is_read_only: mount.is_read_only,
            is_seeded: matches!(mount.source, VolumeSource::Seeded(_)),
        }
    }

    pub fn user(&self, actor: &Actor) -> User {
        users::user(&self.spec, &self.view.grants, actor)
    }

    pub fn id_range(&self) -> Option<IdRange> {
        users::range(&self.spec, &self.view.grants)
    }

    /// The host's ids for the actor, unless they are ours.
    pub fn owner_on_host(&self, actor: &Actor) -> Option<(u32, u32)> {
        let User { uid, gid, .. } = self.user(actor);
        let range = self.id_range().filter(|_| (uid, gid) != (0, 0))?;
        Some(range.on_host(uid, gid))
    }

    /// Works on the container's files with the rights of its root, whoever owns them.
    pub fn as_root<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        match self.id_range() {
            Some(_) => confinement::as_owner_of_range(work)?,
            None => work(),
        }
    }

    /// Creates those that are missing, since the kernel can only grant what exists. They are the actor's,
    /// in this process's later runs too, though they were handed back in between.
    pub fn create_write_grants(&self, actor: &Actor, warnings: &mut Vec<String>) {
        static CREATED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        for grant in &self.view.grants.write {
            let mut created = lock(&CREATED);
            if (grant.exists() && !created.contains(grant)) || paths::resolve(grant) != *grant {
                continue;
            }
            created.insert(grant.clone());
            let give = |()| match self.owner_on_host(actor) {
                Some((uid, gid)) => self.as_root(|| lchown(grant, Some(uid), Some(gid))),
                None => Ok(()),
            };
            if let Err(error) = fs::create_dir_all(grant).and_then(give) {
                let grant = grant.display();
                warnings.push(format!("--allow-write: cannot create {grant}: {error}"));
            }
        }
    }

    /// The quota, if that is what a full disk must mean under namespaces.
    pub fn disk_quota(&self) -> Option<String> {
        (!self.is_host_disk_full()).then(|| self.spec.quota_name(Quota::Disk))
    }

    /// Whether a disk is full that commands in namespaces write to.
    pub fn is_host_disk_full(&self) -> bool {
        let cache = self.spec.capacity.cache.as_ref().map(Cache::path);
        let own = cache.filter(|_| self.spec.allotment().is_on_disk || self.volumes.is_some());
        let grants = self.view.grants.write.iter().map(PathBuf::as_path);
        grants.chain(own).any(disk::is_full)
    }
}
