//! A container that runs in namespaces of its own, and how it starts.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use jiff::Timestamp;
use nexus_base::Deadline;
use nexus_container::confinement::CpuLease;
use nexus_container::protocol::{Confinement, Descriptor, Plan, Purpose};
use nexus_image::{Cache, WorkFolder};
use rustix::process::geteuid;

use crate::blueprint::Blueprint;
use crate::connection::Init;
use crate::copy::{Copier, Origin};
use crate::filling;
use crate::hand_back::HandBack;
use crate::layout::{self, Places};
use crate::network::Exit;
use crate::spec::Actor;
use crate::support::NamespaceSupport;

pub struct Namespaces {
    /// Its own way out, and those of its sidecars. The fields are dropped in their order.
    pub exits: Vec<Exit>,
    pub netlink: Option<OwnedFd>,
    /// The image's files, if they are to be compared.
    pub image: Option<Dir>,
    /// The layer above them.
    pub upper: Option<Dir>,
    pub init: Arc<Init>,
    _hand_back: Vec<HandBack>,
    _writes: Option<WorkFolder>,
    pub places: Places,
    pub support: NamespaceSupport,
    /// When the workspace was first ready for the agent.
    pub filled_at: SystemTime,
    _cpus: Option<CpuLease>,
}

impl Namespaces {
    /// Starts the container. With `copied_at`, the file tools have begun in a copy on the host, which
    /// is the workspace now.
    pub fn start(
        blueprint: &Blueprint,
        actor: &Actor,
        copied_at: Option<SystemTime>,
        warnings: &mut Vec<String>,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let Blueprint { spec, view, .. } = blueprint;
        let (user, began) = (blueprint.user(actor), Timestamp::now());
        let allotment = spec.allotment();
        let cache = spec
            .capacity
            .cache
            .as_ref()
            .filter(|_| allotment.is_on_disk);
        let writes = cache.map(Cache::work_folder).transpose()?;
        // Early, so that it loads while the plan is made.
        let init = Init::spawn(Some(&user), blueprint.beside.as_deref())?;
        let cpus = spec
            .cpus
            .map(|count| CpuLease::take(init.pid, count))
            .transpose()?;
        blueprint.create_write_grants(actor, warnings);
        let range = blueprint.id_range().filter(|_| !geteuid().is_root());
        let hand_back = |grant: &PathBuf| HandBack::new(grant, range?, began, deadline);
        let hand_back = view.grants.write.iter().filter_map(hand_back).collect();
        let (places, owner) = (layout::places(blueprint), blueprint.owner_on_host(actor));
        let may_overlay = copied_at.is_none() && owner.is_none();
        let layout = layout::layout(
            blueprint,
            &places,
            user,
            may_overlay,
            writes.as_ref().map(WorkFolder::path),
        );
        let plan = Plan {
            confinement: Confinement::Namespaces(layout.into()),
            quotas: allotment.quotas,
            state_folder: layout::STATE_FOLDER.into(),
        };
        let (has_unix_sockets, mut descriptors) = init.begin(&plan, deadline)?;

        for grant in view
            .grants
            .path_grants(false)
            .filter(|grant| layout::is_own_place(grant))
        {
            warnings.push(format!("the grant of {} has no effect, since the run has its own; grant single devices, or use --isolation landlock", grant.display()));
        }
        let source = match copied_at {
            Some(_) => Some(blueprint.host_workspace()),
            None => spec
                .workspace
                .as_ref()
                .map(|workspace| workspace.path().to_owned()),
        };
        if let Some((source, folder)) = source.zip(descriptors.remove(&Descriptor::EmptyWorkspace))
        {
            let origin = Origin::Operator {
                hidden: view.hidden_in(&source),
                owner,
                deadline,
            };
            let quota = blueprint.disk_quota().filter(|_| !allotment.is_on_disk);
            blueprint.as_root(|| {
                io::Result::Ok(filling::copy_in(
                    &source,
                    &folder.into(),
                    origin,
                    quota,
                    warnings,
                ))
            })??;
        }
        if copied_at.is_none() && !spec.files.is_empty() {
            let folder = init.open_folder(&places.workdir, Purpose::Upload, deadline)?;
            blueprint.as_root(|| {
                io::Result::Ok(filling::lay_over(&folder, &spec.files, owner, || {
                    blueprint.disk_quota()
                }))
            })??;
        }
        for mount in &spec.site.mounts {
            if let Some(beneath) = descriptors.remove(&Descriptor::Beneath(mount.target.clone())) {
                blueprint.as_root(|| seed(&blueprint.volume(mount).path, &beneath.into()))?;
            }
        }
        let open = || {
            Exit::open(
                spec,
                init.pid,
                &mut descriptors,
                &view.grants,
                actor.hosts.clone(),
            )
        };
        Ok(Self {
            exits: Vec::from_iter(spec.site.beside.is_none().then(open).transpose()?),
            netlink: descriptors.remove(&Descriptor::Netlink),
            image: descriptors.remove(&Descriptor::Image).map(Dir::from),
            upper: descriptors.remove(&Descriptor::Upper).map(Dir::from),
            _writes: writes,
            init: Arc::new(init),
            _hand_back: hand_back,
            places,
            support: NamespaceSupport { has_unix_sockets },
            filled_at: copied_at.unwrap_or_else(SystemTime::now),
            _cpus: cpus,
        })
    }
}

/// As in Docker, a volume that is empty gets what the image has at its place.
fn seed(volume: &Path, beneath: &Dir) -> io::Result<()> {
    let volume = Dir::open_ambient_dir(volume, ambient_authority())?;
    if volume.entries()?.next().is_some() {
        return Ok(());
    }
    Copier::new(Origin::Agent, &volume).mirror(beneath)
}
