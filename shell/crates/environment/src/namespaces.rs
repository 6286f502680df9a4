//! A container that runs in namespaces of its own, and how it starts.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use nexus_base::{Deadline, failure};
use nexus_container::Quota;
use nexus_container::confinement::{self, CpuLease};
use nexus_container::protocol::{Confinement, Descriptor, Plan, Purpose};
use nexus_net::Proxy;

use crate::blueprint::Blueprint;
use crate::connection::Init;
use crate::copy::Origin;
use crate::filling;
use crate::layout::{self, Places};
use crate::spec::Actor;
use crate::support::NamespaceSupport;

pub struct Namespaces {
    /// The proxy. It is dropped before the init process, so that it does not outlast that.
    pub proxy: Option<Proxy>,
    pub init: Arc<Init>,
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
        // First, so that it loads while the plan is made.
        let init = Init::spawn(Some(blueprint.network()))?;
        let cpus = spec
            .cpus
            .map(|count| CpuLease::take(init.pid, count))
            .transpose()?;
        blueprint.create_write_grants(actor, warnings);
        let (places, owner) = (layout::places(blueprint), blueprint.owner_on_host(actor));
        let may_overlay = copied_at.is_none() && owner.is_none();
        let layout = layout::layout(blueprint, &places, blueprint.user(actor), may_overlay);
        confinement::map_ids(init.pid, &layout.user).map_err(|error| {
            if failure::is_exhaustion(&error) {
                error
            } else {
                io::Error::other(format!("cannot map the user: {error}"))
            }
        })?;
        let plan = Plan {
            confinement: Confinement::Namespaces(layout),
            quotas: spec.quotas,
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
            let quota = Some(spec.quotas.name(Quota::Disk));
            filling::copy_in(&source, &folder.into(), origin, quota, warnings)?;
        }
        if copied_at.is_none() && !spec.files.is_empty() {
            let folder = init.open_folder(&places.workdir, Purpose::Upload, deadline)?;
            filling::lay_over(&folder, &spec.files, owner, || blueprint.disk_quota())?;
        }
        let serve =
            |listener| Proxy::start(listener, Arc::clone(&view.grants), actor.hosts.clone());
        Ok(Self {
            proxy: descriptors
                .remove(&Descriptor::ProxyListener)
                .map(serve)
                .transpose()?,
            init: Arc::new(init),
            places,
            support: NamespaceSupport { has_unix_sockets },
            filled_at: copied_at.unwrap_or_else(SystemTime::now),
            _cpus: cpus,
        })
    }
}
