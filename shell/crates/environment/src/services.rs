//! Starts an environment that has several containers, and runs their own programs.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::{Deadline, Failure};
use nexus_container::Quota;
use nexus_container::confinement::{self, LinkEnd};
use nexus_container::protocol::{Request, Service, ServiceState};
use nexus_image::WorkFolder;
use nexus_record::connections::Phase;

use crate::container::{Container, TIMEOUT};
use crate::copy::{Copier, Origin};
use crate::environment::{Environment, MAIN_SERVICE};
use crate::site::Volume;

impl Environment {
    pub fn service(&mut self, name: &str) -> Option<&mut Container> {
        match name {
            MAIN_SERVICE => Some(&mut self.main),
            _ => self.sidecars.get_mut(name),
        }
    }

    /// Starts every container, and links them. No program runs in any yet. The inner error says why
    /// that cannot be done here.
    pub fn start(&mut self, deadline: Deadline) -> Result<Result<(), String>, Failure> {
        let volumes = self.make_volumes(deadline);
        let volumes =
            volumes.map_err(|error| Failure::host_fault("cannot make its volumes", &error))?;
        let all = self.containers();
        let disk_of = |container: &Container| container.spec().limit(Quota::Disk);
        let disk = all
            .clone()
            .fold(0, |sum, (_, it)| disk_of(it).saturating_add(sum));
        let mut order =
            Vec::from_iter(all.map(|(name, it)| (it.spec().site.beside.clone(), name.to_owned())));
        order.sort();
        for (beside, name) in order {
            let beside =
                beside.and_then(|it| Some(Arc::clone(&self.service(&it)?.namespaces()?.init)));
            let Some(container) = self.service(&name) else {
                continue;
            };
            (container.blueprint.volumes, container.blueprint.beside) = (volumes.clone(), beside);
            container.blueprint.disk_of_others = disk - disk_of(container);
            match container.start(deadline)? {
                Ok(_) => {}
                Err(cause) if name == MAIN_SERVICE => return Ok(Err(cause)),
                Err(cause) => return Ok(Err(format!("service {name}: {cause}"))),
            }
        }
        // The phases of the agent's container decide what every service may reach.
        let sidecars = self
            .sidecars
            .values_mut()
            .filter_map(Container::namespaces_mut);
        if let Some(main) = self.main.namespaces_mut() {
            main.exits
                .extend(sidecars.flat_map(|it| it.exits.drain(..)));
        }
        Ok(self.link().map_err(|error| {
            format!("cannot link its services: {error}; if the kernel lacks veth, run `sudo modprobe veth`")
        }))
    }

    fn make_volumes(&self, deadline: Deadline) -> io::Result<Option<Arc<WorkFolder>>> {
        let (Some(cache), false) = (&self.main.spec().capacity.cache, self.volumes.is_empty())
        else {
            return Ok(None);
        };
        let work = cache.work_folder()?;
        let target = Dir::open_ambient_dir(work.path(), ambient_authority())?;
        for (index, volume) in self.volumes.iter().enumerate() {
            let name = index.to_string();
            match volume {
                Volume::Empty(mode) => {
                    target.create_dir(&name)?;
                    fs::set_permissions(work.path().join(name), Permissions::from_mode(*mode))?;
                }
                Volume::Copy(path) => {
                    let parent =
                        Dir::open_ambient_dir(path.with_file_name(""), ambient_authority())?;
                    let original = Path::new(path.file_name().unwrap_or_default());
                    let origin = Origin::Operator {
                        hidden: Vec::new(),
                        owner: None,
                        deadline,
                    };
                    Copier::new(origin, &target).copy_as((&parent, original), name.as_ref())?;
                }
            }
        }
        Ok(Some(work.into()))
    }

    fn link(&self) -> io::Result<()> {
        let ends = Vec::from_iter(self.containers().filter_map(|(_, container)| {
            let (namespaces, site) = (container.namespaces()?, &container.spec().site);
            let end = LinkEnd {
                init: namespaces.init.pid,
                netlink: namespaces.netlink.as_ref()?.as_fd(),
                address: site.address,
            };
            Some((end, &site.peers))
        }));
        for (index, (one, peers)) in ends.iter().enumerate() {
            let others = ends[..index].iter().map(|(other, _)| other);
            let mut others = others.filter(|other| peers.contains(&other.address));
            others.try_for_each(|other| confinement::link(one, other))?;
        }
        Ok(())
    }

    /// Takes note of what has happened in every container, as this phase's doing.
    pub fn observe(&mut self, phase: Phase) {
        self.main.observe(phase);
        self.observe_sidecars(phase);
    }

    pub fn observe_sidecars(&mut self, phase: Phase) {
        for sidecar in self.sidecars.values_mut() {
            sidecar.observe(phase);
            self.main.observed.append(&mut sidecar.observed);
        }
    }
}

impl Container {
    /// Starts its own program, as this phase's user.
    pub fn serve(&mut self, service: Service) -> io::Result<()> {
        let deadline = Deadline::after(TIMEOUT);
        self.init(deadline)?
            .send(&Request::Serve(service), &[], deadline)
    }

    /// With `needs_port`, its program is not at rest until something listens.
    pub fn service_state(&self, needs_port: bool) -> io::Result<ServiceState> {
        self.ask(&Request::ReadService { needs_port })
    }

    /// Ends all of its processes. Its files stay.
    pub fn halt(&self) -> io::Result<()> {
        self.ask(&Request::Halt)
    }
}
