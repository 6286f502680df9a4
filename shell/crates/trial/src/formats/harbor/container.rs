//! The container that one of a task's machines gets: what the task asks for, as far as the operator's
//! grants and limits allow.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Folder, Listing};
use nexus_container::confinement;
use nexus_environment::{Actor, ContainerSpec, Isolation, users};
use nexus_grants::{Grants, Hosts};
use nexus_host::Settings;
use nexus_image::{Cache, Image};

use super::layout::LOG_FOLDERS;
use super::machine::{Machine, Role};
use super::task::{HarborTask, host_variable};
use crate::spec::{Action, Subfolder};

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
                "it asks for more memory or disk than it got; --max-command-memory and --max-disk raise those"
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

pub struct TaskContainer<'a> {
    pub spec: ContainerSpec,
    pub shortfalls: Vec<Shortfall>,
    machine: &'a Machine,
    image: Arc<Image>,
    grants: &'a Grants,
    /// Its roles have several users and the container can have one, so all are root.
    is_all_root: bool,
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
        let has_health_check = machine.health_check.is_some() || image.facts.health_test.is_some();
        if has_health_check || !image.facts.entrypoint.is_empty() {
            roles.insert(0, &own);
        }
        let workdirs = [&operators.workdir, &machine.workdir, &image.facts.workdir];
        let workdir = workdirs.into_iter().find_map(Clone::clone);
        let quotas = operators.quotas.narrowed(machine.memory, machine.disk);
        let spec = ContainerSpec {
            image: Some(Arc::clone(&image)),
            workdir: workdir.or(Some("/".into())),
            workspace: None,
            withheld_variables: task.host_variables(),
            is_task: true,
            is_offline: roles.iter().all(|role| role.hosts == Hosts::NONE),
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
            is_all_root: false,
        };
        let actors = roles.iter().map(|role| container.actor(role));
        let actors = actors.collect::<Result<Vec<_>>>()?;
        if quotas.memory < machine.memory || quotas.disk < machine.disk {
            container.shortfalls.push(Shortfall::Quota);
        }
        if let Err(fix) = confinement::id_range() {
            match only_user(&actors) {
                Some(0) if !container.image.has_homes() => {}
                Some(_) => container.shortfalls.push(Shortfall::Ownership),
                None if grants.one_user => container.is_all_root = true,
                None => bail!(
                    "its commands run as several users, and here an image has only one; {fix}, or pass --allow-one-user to run all as root"
                ),
            }
        }
        let first = roles
            .first()
            .map(|role| container.actor(role))
            .transpose()?;
        container.spec.first_actor = Some(first.unwrap_or_default());
        Ok(container)
    }

    /// What Docker and Harbor do before the first command.
    pub fn startup(&self, task: &Folder) -> Vec<Action> {
        let mut actions = Vec::from(LOG_FOLDERS.map(Action::ShareFolder));
        actions.push(Action::StartImage);
        let upload = self.machine.upload.clone();
        actions.extend(upload.map(|name| Action::Upload(Subfolder(task.clone(), name))));
        actions.extend(self.machine.health_check.clone().map(Action::AwaitHealth));
        actions
    }

    pub fn actor(&self, role: &Role) -> Result<Actor> {
        let mut account = match &role.user {
            Some(user) => self.image.account(&user.to_string())?,
            None => self.image.facts.account.clone(),
        };
        if self.is_all_root {
            (account.uid, account.gid) = (0, 0);
        }
        users::admit(&account).map_err(anyhow::Error::msg)?;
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

fn only_user(actors: &[Actor]) -> Option<u32> {
    let accounts = actors.iter().filter_map(|actor| actor.account.as_ref());
    let mut ids = accounts.map(|account| (account.uid, account.gid));
    let first @ (uid, _) = ids.next().unwrap_or_default();
    ids.all(|other| other == first).then_some(uid)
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
        let image = nexus_image::load(&archive, self.cache).map(Arc::new);
        image.context("cannot use its image; make it again with `nexus eval prepare --force`")
    }
}
