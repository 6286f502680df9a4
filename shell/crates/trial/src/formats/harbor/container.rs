//! The containers that one of a task's machines gets: what the task asks for, as far as the operator's
//! grants and limits allow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use nexus_base::{Listing, paths};
use nexus_container::{Quota, Quotas, confinement};
use nexus_environment::{Actor, ContainerSpec, Isolation, MAIN_SERVICE, Sidecars, users};
use nexus_grants::{Grants, Hosts};
use nexus_host::Settings;
use nexus_image::{Cache, Image};

use super::compose::{self, Placement, Service};
use super::definition::{Definition, ImageSource};
use super::layout::LOG_FOLDERS;
use super::machine::{Machine, Role};
use super::manifest::{Variables, host_variable};
use super::program::program;
use super::task::HarborTask;
use crate::provenance::ImageId;
use crate::services::Program;
use crate::spec::{Action, Startup, Subfolder};

/// Something that a task asks for, and that it can run without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Quota,
    Ownership,
}

impl Shortfall {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Quota => {
                "it asks for more memory or disk than it got, from this machine or under --max-command-memory and --max-disk"
            }
            Self::Ownership => {
                "its image has other users than root, and yet one user owned every file; `nexus doctor` says how to get real users"
            }
        }
    }
}

/// Where a task runs.
pub struct TaskHost<'a> {
    pub settings: &'a Settings,
    pub cache: &'a Cache,
    pub cases_dir: &'a Path,
    /// The task's own, which name its images in the cache.
    pub files: &'a Listing,
}

pub struct TaskContainers<'a> {
    pub main: ContainerSpec,
    pub startup: Startup,
    pub image_id: ImageId,
    pub shortfalls: BTreeSet<Shortfall>,
    /// What its Compose file asks for and does not get.
    pub omissions: BTreeSet<String>,
    casts: BTreeMap<String, Cast<'a>>,
}

/// Makes the actors of one container.
struct Cast<'a> {
    image: Arc<Image>,
    user: Option<String>,
    /// Those of its Compose file.
    variables: Variables,
    /// Those of `task.toml`, which may name the host's.
    templates: Variables,
    grants: &'a Grants,
    /// Its roles have several users and the container can have one, so all are root.
    is_all_root: bool,
}

impl<'a> TaskContainers<'a> {
    /// Checks that each of the `roles` can act in its service.
    pub fn new(
        host: &TaskHost<'a>,
        task: &HarborTask,
        machine: &Machine,
        roles: &[(&str, &Role)],
    ) -> Result<Self> {
        let (grants, operators) = (&*host.settings.grants, &host.settings.container);
        if operators.isolation == Isolation::Landlock {
            bail!("a task needs namespaces; leave out --isolation landlock");
        }
        let (services, omissions) = services_of(machine, grants)?;
        let images = host.images(&machine.definition)?;
        let Placement { sites, volumes } = match machine.definition.compose {
            Some(_) => compose::place(&services, &task.folder)?,
            None => Placement {
                sites: vec![<_>::default()],
                volumes: Vec::new(),
            },
        };
        let specs = operators.divided(&Vec::from_iter(services.iter().map(|it| it.quotas)));
        let programs = services.iter().map(|it| program(it, &images[&it.name]));
        let programs = programs.collect::<Result<Vec<_>>>()?;

        let own = machine.own_role();
        let acts_first = |it: &Program| it.runs_anything() || machine.health_check.is_some();
        let mut roles = roles.to_vec();
        roles.splice(
            0..0,
            programs
                .iter()
                .filter(|it| acts_first(it))
                .map(|it| (it.service.as_str(), &own)),
        );
        let is_offline = roles.iter().all(|(_, role)| role.hosts == Hosts::NONE);

        let (mut containers, mut casts, mut shortfalls) =
            (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for ((service, spec), (site, is_internal)) in services.iter().zip(specs).zip(sites) {
            let (image, is_main) = (&images[&service.name], service.name == MAIN_SERVICE);
            let mut cast = Cast {
                image: Arc::clone(image),
                user: service.user.clone(),
                variables: service.variables.clone(),
                templates: if is_main {
                    machine.variables.clone()
                } else {
                    Variables::new()
                },
                grants,
                is_all_root: false,
            };
            let roles = Vec::from_iter(
                roles
                    .iter()
                    .filter(|(name, _)| *name == service.name)
                    .map(|it| it.1),
            );
            let first = cast.first_actor(&roles, &mut shortfalls);
            let first = if is_main {
                first
            } else {
                first.with_context(|| format!("service {}", service.name))
            };
            if Quota::ALL
                .into_iter()
                .any(|it| spec.quotas.of(it) < service.quotas.of(it).map(|asked| asked >> 20 << 20))
            {
                shortfalls.insert(Shortfall::Quota);
            }
            let asked = [&operators.workdir, &machine.workdir]
                .into_iter()
                .filter(|_| is_main);
            let workdir = asked
                .chain([&service.workdir, &image.facts.workdir])
                .find_map(Clone::clone);
            let spec = ContainerSpec {
                image: Some(Arc::clone(image)),
                workdir: workdir.or(Some("/".into())),
                workspace: None,
                withheld_variables: task.host_variables(),
                is_task: true,
                is_offline: is_offline || is_internal,
                is_compared: is_main,
                cpus: service.cpus,
                site,
                first_actor: Some(first?),
                ..spec
            };
            containers.insert(service.name.clone(), spec);
            casts.insert(service.name.clone(), cast);
        }
        let upload = machine.definition.upload.clone();
        let upload = upload.map(|name| Action::Upload(Subfolder(task.folder.clone(), name)));
        let mut actions = Vec::from_iter(upload);
        actions.extend(machine.health_check.clone().map(Action::AwaitHealth));
        Ok(Self {
            main: containers.remove(MAIN_SERVICE).context("it has no main")?,
            startup: Startup {
                sidecars: Sidecars {
                    containers,
                    volumes,
                },
                shared_folders: &LOG_FOLDERS,
                programs,
                timeout: machine.definition.image.timeout,
                actions,
            },
            image_id: ImageId::of_services(&images),
            shortfalls,
            omissions,
            casts,
        })
    }

    pub fn actor(&self, service: &str, role: &Role) -> Result<Actor> {
        let cast = self.casts.get(service);
        cast.with_context(|| format!("it has no service {service:?}"))?
            .actor(role)
    }
}

/// `main` is first, with what `task.toml` says of it where the Compose file says nothing.
fn services_of(machine: &Machine, grants: &Grants) -> Result<(Vec<Service>, BTreeSet<String>)> {
    let (mut services, omissions) = match &machine.definition.compose {
        Some(compose) => compose.granted(grants)?,
        None => (
            vec![Service {
                name: MAIN_SERVICE.to_owned(),
                ..Service::default()
            }],
            BTreeSet::new(),
        ),
    };
    if let [main, ..] = &mut services[..] {
        main.cpus = main.cpus.or(machine.cpus);
        main.quotas = Quotas::from_fn(|it| main.quotas.of(it).or(machine.quotas.of(it)));
    }
    Ok((services, omissions))
}

impl Cast<'_> {
    /// Settles who the roles are, where the container can have only one user.
    fn first_actor(
        &mut self,
        roles: &[&Role],
        shortfalls: &mut BTreeSet<Shortfall>,
    ) -> Result<Actor> {
        let actors = roles.iter().map(|role| self.actor(role));
        let actors = actors.collect::<Result<Vec<_>>>()?;
        if let Err(fix) = confinement::id_range() {
            match only_user(&actors) {
                Some(0) if !self.image.has_homes() => {}
                Some(_) => drop(shortfalls.insert(Shortfall::Ownership)),
                None if self.grants.one_user => self.is_all_root = true,
                None => bail!(
                    "its commands run as several users, and here an image has only one; {fix}, or pass --allow-one-user to run all as root"
                ),
            }
        }
        roles
            .first()
            .map_or(Ok(Actor::default()), |role| self.actor(role))
    }

    fn actor(&self, role: &Role) -> Result<Actor> {
        let facts = &self.image.facts;
        let mut account = match role
            .user
            .as_ref()
            .map(ToString::to_string)
            .or(self.user.clone())
        {
            Some(user) => facts.accounts.find(&user)?,
            None => facts.account.clone(),
        };
        if self.is_all_root {
            (account.uid, account.gid) = (0, 0);
        }
        users::admit(&account).map_err(anyhow::Error::msg)?;
        let mut variables = self.variables.clone();
        for (name, value) in self.templates.iter().chain(&role.variables) {
            variables.insert(name.clone(), self.expand(value)?);
        }
        Ok(Actor {
            account: Some(account),
            variables,
            hosts: role.hosts.clone(),
        })
    }

    fn expand(&self, value: &str) -> Result<String> {
        let Some((name, default)) = host_variable(value) else {
            return Ok(value.to_owned());
        };
        let given = self.grants.granted_variable(name);
        given
            .or_else(|cause| default.map(String::from).ok_or(cause))
            .map_err(|cause| anyhow!("it needs the variable {name}, and {cause}"))
    }
}

fn only_user(actors: &[Actor]) -> Option<u32> {
    let accounts = actors.iter().filter_map(|actor| actor.account.as_ref());
    let mut ids = accounts.map(|account| (account.uid, account.gid));
    let first @ (uid, _) = ids.next().unwrap_or_default();
    ids.all(|other| other == first).then_some(uid)
}

impl TaskHost<'_> {
    /// What a provenance says of the images that the agent's machine would get now.
    pub fn image_id(&self, task: &HarborTask) -> Result<ImageId> {
        Ok(ImageId::of_services(
            &self.images(&task.machine.definition)?,
        ))
    }

    /// By service. The operator's own image stands for the agent's, wherever that is used.
    fn images(&self, definition: &Definition) -> Result<BTreeMap<String, Arc<Image>>> {
        let operators = self
            .settings
            .container
            .image
            .as_ref()
            .filter(|_| !definition.holds_tests);
        let load = |(service, source): (&str, &ImageSource)| {
            let image = match operators.filter(|_| *source == definition.image) {
                Some(image) => Arc::clone(image),
                None => self.prepared(source)?.into(),
            };
            Ok((service.to_owned(), image))
        };
        definition.images().map(load).collect()
    }

    fn prepared(&self, source: &ImageSource) -> Result<Image> {
        let (key, suite) = (source.key(self.files), paths::resolve(self.cases_dir));
        let image = nexus_image::note_suite(&key, &suite, self.cache)
            .and_then(|()| nexus_image::prepared(&key, self.cache));
        let image = image
            .context("cannot use its image; make it again with `nexus eval prepare --force`")?;
        image.with_context(|| {
            format!(
                "its image is not in {}, or is out of date; run `nexus eval prepare --cases-dir {}`",
                self.cache.path().display(),
                self.cases_dir.display()
            )
        })
    }
}
