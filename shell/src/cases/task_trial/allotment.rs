//! What one of a task's machines gets: what the task asks for, as far as the operator's grants and
//! limits allow.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::cases::grader::Grader;
use crate::folder::Listing;
use crate::harbor::{self, HarborTask, Machine, Role};
use crate::image::{self, Image, Owners};
use crate::sandbox::{self, Actor, Hosts, Isolation, NetworkUse, Policy};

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

pub struct Allotment<'a> {
    pub machine: &'a Machine,
    pub image: Arc<Image>,
    pub policy: Arc<Policy>,
    /// Who runs the first command.
    pub first_actor: Actor,
    pub shortfalls: Vec<Shortfall>,
    /// With the variables that are granted to the task, which its commands get only by name.
    operators: &'a Policy,
}

impl<'a> Allotment<'a> {
    /// Checks that each of the `roles` can act on the machine.
    pub fn new(
        grader: &'a Grader,
        task: &HarborTask,
        files: &Listing,
        machine: &'a Machine,
        roles: &[Role],
    ) -> Result<Self> {
        let operators = &*grader.settings.policy;
        ensure!(
            operators.isolation != Isolation::Landlock,
            "a task needs namespaces; leave out --isolation landlock"
        );
        let image = load_image(grader, machine, files)?;
        let is_set_up = machine.health_check.is_some() || !image.facts.entrypoint.is_empty();
        let own = machine.own_role();
        let roles: Vec<_> = is_set_up.then_some(&own).into_iter().chain(roles).collect();
        let mut policy = narrowed(operators, machine, &image, &roles);
        let named = task.host_variables();
        policy
            .command_variables
            .retain(|name| !named.contains(&name.as_str()));

        let mut shortfalls = Vec::new();
        if policy.network_use != NetworkUse::None && !policy.grants_some_network() {
            shortfalls.push(Shortfall::Network);
        }
        if policy.quotas.memory < machine.memory || policy.quotas.disk < machine.disk {
            shortfalls.push(Shortfall::Quota);
        }
        let mut allotment = Self {
            machine,
            image,
            policy: Arc::new(policy),
            first_actor: Actor::default(),
            shortfalls,
            operators,
        };
        let actors = roles.iter().map(|role| allotment.actor(role));
        let actors = actors.collect::<Result<Vec<_>>>()?;
        if sandbox::image_owners() == Owners::Ours && only_user(&actors)? != 0 {
            allotment.shortfalls.push(Shortfall::Ownership);
        }
        allotment.first_actor = actors.into_iter().next().unwrap_or_default();
        Ok(allotment)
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
        let Some((name, default)) = harbor::host_variable(value) else {
            return Ok(value.to_owned());
        };
        let given = self.operators.granted_variable(name);
        given
            .or_else(|cause| default.map(String::from).ok_or(cause))
            .map_err(|cause| anyhow!("it needs the variable {name}, and {cause}"))
    }
}

fn narrowed(operators: &Policy, machine: &Machine, image: &Arc<Image>, roles: &[&Role]) -> Policy {
    let all_want = |hosts: Hosts| roles.iter().all(|role| role.hosts == hosts);
    let network_use = if all_want(Hosts::AllGranted) {
        NetworkUse::All
    } else if all_want(Hosts::Only(Vec::new())) {
        NetworkUse::None
    } else {
        NetworkUse::Part
    };
    let workdirs = [&operators.workdir, &machine.workdir, &image.facts.workdir];
    let workdir = workdirs.into_iter().find_map(Clone::clone);
    Policy {
        image: Some(Arc::clone(image)),
        workdir: workdir.or(Some("/".into())),
        network_use,
        cpus: machine.cpus,
        quotas: operators.quotas.narrowed(machine.memory, machine.disk),
        // One image that cannot be mounted says nothing of the next.
        probe: Arc::default(),
        ..operators.clone()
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

pub fn load_image(grader: &Grader, machine: &Machine, files: &Listing) -> Result<Arc<Image>> {
    if let Some(image) = grader
        .settings
        .policy
        .image
        .as_ref()
        .filter(|_| !machine.image.holds_tests)
    {
        return Ok(Arc::clone(image));
    }
    let archive = grader.cache.prepared(&machine.image.key(files));
    ensure!(
        archive.exists(),
        "its image is not in {}, or is out of date; run `nexus eval prepare --cases-dir {}`",
        grader.cache.path().display(),
        grader.cases_dir.display()
    );
    let image = image::load(&archive, grader.cache, sandbox::image_owners());
    image
        .map(Arc::new)
        .context("cannot use its image; make it again with `nexus eval prepare --force`")
}
