//! What one container is to be. The operator's grants are no part of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use nexus_container::Quotas;
use nexus_grants::{Grants, HiddenPaths, Hosts};
use nexus_image::{Account, Image};

use crate::capacity::Capacity;
use crate::program_files::ProgramFiles;
use crate::site::Site;
use crate::workspace::Workspace;

#[derive(Clone, Default)]
pub struct ContainerSpec {
    pub isolation: Isolation,
    pub image: Option<Arc<Image>>,
    pub workdir: Option<PathBuf>,
    pub workspace: Option<Workspace>,
    /// Whether to copy even a workspace that is large enough for an overlay.
    pub copies_workspace: bool,
    /// A request's, which are laid over the workspace.
    pub files: BTreeMap<PathBuf, String>,
    /// What it does not show of the workspace and the grants.
    pub hidden: HiddenPaths,
    /// Granted variables that a task names, and that only the actors who name them get.
    pub withheld_variables: Vec<String>,
    /// A task's grade depends on its users, and on what it tried to reach even with no grant.
    pub is_task: bool,
    /// The task wants no network in any phase.
    pub is_offline: bool,
    /// How many CPUs commands run on, if not all.
    pub cpus: Option<usize>,
    /// Those that the operator or a task has stated.
    pub quotas: Quotas,
    /// Its part of the defaults, if it has to share them with a trial's other containers.
    pub share: Quotas,
    pub capacity: Capacity,
    pub site: Site,
    /// The files of the agent, if that is a program.
    pub program: Option<Arc<ProgramFiles>>,
    /// Whether its checks will say something over loopback that its agent must not hear.
    pub guards_loopback: bool,
    /// Whether its files will be compared with its image's.
    pub is_compared: bool,
    /// Who acts first, if it will have phases, as checks need.
    pub first_actor: Option<Actor>,
}

/// The tier that the operator asks for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Isolation {
    #[default]
    Auto,
    Namespaces,
    Landlock,
}

/// Who runs the commands of a phase. The default is what the operator's flags give.
#[derive(Clone, Default)]
pub struct Actor {
    /// Who acts in place of the image's user.
    pub account: Option<Account>,
    pub variables: BTreeMap<String, String>,
    pub hosts: Hosts,
}

impl Actor {
    pub(super) fn account_in<'a>(&'a self, image: &'a Image) -> &'a Account {
        self.account.as_ref().unwrap_or(&image.facts.account)
    }
}

impl Isolation {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Namespaces, Self::Landlock];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
        }
    }
}

impl ContainerSpec {
    pub fn image_digest(&self) -> Option<String> {
        Some(self.image.as_ref()?.facts.digest.to_string())
    }

    /// A flag that was given, and that only the `namespaces` tier can honour.
    pub fn flag_that_needs_namespaces(&self, grants: &Grants) -> Option<&'static str> {
        let is_narrow = !grants.command_hosts.is_empty() && !grants.has_whole_network();
        let flags = [
            ("--agent-program", self.program.is_some()),
            ("--image", self.image.is_some()),
            ("--workdir", self.workdir.is_some()),
            ("--max-processes", self.quotas.processes.is_some()),
            ("--max-disk", self.quotas.disk.is_some()),
            ("--allow-command-host", is_narrow),
        ];
        flags
            .into_iter()
            .find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}
