//! The container that one of a task's machines gets: what the task asks for, as far as the operator's
//! grants and limits allow.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Folder, Listing};
use nexus_environment::{Actor, ContainerSpec, Isolation, NetworkUse, image_owners};
use nexus_grants::{Grants, Hosts};
use nexus_host::Settings;
use nexus_image::{Cache, Image, Owners};

use super::layout::LOG_FOLDERS;
use super::machine::{Machine, Role};
use super::task::{HarborTask, host_variable};
use crate::spec::{Action, Subfolder};

/// Something that a task asks for, and that it can run without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Network,
    Quota,
    Ownership,
}

impl Shortfall {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Network => {
                "it asks for the network, and ran without; --allow-command-net or --allow-command-host grants that"
            }
            Self::Quota => {
                "it asks for more memory or disk than it got; --max-command-memory and --max-disk raise those"
            }
            Self::Ownership => {
                "its user is not root, and yet owned every file; run nexus as root to give it a range of ids"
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

pub struct TaskContainer<'a> {
    pub spec: ContainerSpec,
    pub shortfalls: Vec<Shortfall>,
    machine: &'a Machine,
    image: Arc<Image>,
    grants: &'a Grants,
}

impl<'a> TaskContainer<'a> {
    /// Checks that each of the `roles` can act in it.
    pub fn new(
        host: &TaskHost<'a>,
        task: &HarborTask,
        machine: &'a Machine,
        roles: &[&Role],
    ) -> Result<Self> {
        let (grants, operators) = (&host.settings.grants, &host.settings.container);
        if operators.isolation == Isolation::Landlock {
            bail!("a task needs namespaces; leave out --isolation landlock");
        }
        let (image, own, mut roles) = (host.image(machine)?, machine.own_role(), roles.to_vec());
        if machine.health_check.is_some() || !image.facts.entrypoint.is_empty() {
            roles.insert(0, &own);
        }
        let all_want = |hosts: Hosts| roles.iter().all(|role| role.hosts == hosts);
        let network_use = match all_want(Hosts::AllGranted) {
            true => NetworkUse::All,
            false if all_want(Hosts::Only(Vec::new())) => NetworkUse::None,
            false => NetworkUse::Part,
        };
        let workdirs = [&operators.workdir, &machine.workdir, &image.facts.workdir];
        let workdir = workdirs.into_iter().find_map(Clone::clone);
        let quotas = operators.quotas.narrowed(machine.memory, machine.disk);
        let spec = ContainerSpec {
            image: Some(Arc::clone(&image)),
            workdir: workdir.or(Some("/".into())),
            workspace: None,
            withheld_variables: task.host_variables(),
            network_use,
            cpus: machine.cpus,
            quotas,
            ..operators.clone()
        };
        let mut container = Self {
            spec,
            shortfalls: Vec::new(),
            machine,
            image,
            grants,
        };
        let actors = roles.iter().map(|role| container.actor(role));
        let actors = actors.collect::<Result<Vec<_>>>()?;
        if network_use != NetworkUse::None && !grants.has_some_network() {
            container.shortfalls.push(Shortfall::Network);
        }
        if quotas.memory < machine.memory || quotas.disk < machine.disk {
            container.shortfalls.push(Shortfall::Quota);
        }
        if image_owners() == Owners::Ours && only_user(&actors)? != 0 {
            container.shortfalls.push(Shortfall::Ownership);
        }
        container.spec.first_actor = Some(actors.into_iter().next().unwrap_or_default());
        Ok(container)
    }

    /// What Docker and Harbor do before the first command.
    pub fn startup(&self, task: &Folder) -> Vec<Action> {
        let mut actions = Vec::from(LOG_FOLDERS.map(Action::ShareFolder));
        actions.push(Action::Entrypoint);
        let upload = self.machine.upload.clone();
        actions.extend(upload.map(|name| Action::Upload(Subfolder(task.clone(), name))));
        actions.extend(self.machine.health_check.clone().map(Action::AwaitHealth));
        actions
    }

    pub fn actor(&self, role: &Role) -> Result<Actor> {
        let account = match &role.user {
            Some(user) => self.image.account(&user.to_string())?,
            None => self.image.facts.account.clone(),
        };
        let wanted = self.machine.variables.iter().chain(&role.variables);
        let variables = wanted.map(|(name, value)| Ok((name.clone(), self.expand(value)?)));
        Ok(Actor {
            account: Some(account),
            variables: variables.collect::<Result<_>>()?,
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

fn only_user(actors: &[Actor]) -> Result<u32> {
    let accounts = actors.iter().filter_map(|actor| actor.account.as_ref());
    let mut ids = accounts.map(|account| (account.uid, account.gid));
    let first @ (uid, _) = ids.next().unwrap_or_default();
    ensure!(
        ids.all(|other| other == first),
        "its commands run as several users, and here an image has only one; run nexus as root to give it a range of ids"
    );
    Ok(uid)
}

impl TaskHost<'_> {
    /// The operator's own image, or else the one that `prepare` made.
    pub fn image(&self, machine: &Machine) -> Result<Arc<Image>> {
        if let (Some(image), false) = (&self.settings.container.image, machine.image.holds_tests) {
            return Ok(Arc::clone(image));
        }
        let archive = self.cache.prepared(&machine.image.key(self.files));
        ensure!(
            archive.exists(),
            "its image is not in {}, or is out of date; run `nexus eval prepare --cases-dir {}`",
            self.cache.path().display(),
            self.cases_dir.display()
        );
        let image = nexus_image::load(&archive, self.cache, image_owners()).map(Arc::new);
        image.context("cannot use its image; make it again with `nexus eval prepare --force`")
    }
}
