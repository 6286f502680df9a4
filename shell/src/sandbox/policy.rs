//! What the operator allows. The default allows nothing.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use nexus_contract::secrets::Secrets;

use super::http::KEY_VARIABLES;
use super::{Concealment, NetGrant, Quotas};
use crate::env::variable;
use crate::image::Image;
use crate::limits::Limits;

#[derive(Clone, Default)]
pub struct Policy {
    pub allow_all: bool,
    /// Absolute, with links resolved, as are the `write` paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hidden: Concealment,
    pub net: Vec<NetGrant>,
    pub key_variables: Vec<String>,
    pub command_variables: Vec<String>,
    pub command_net: bool,
    pub command_hosts: Vec<NetGrant>,
    pub network_use: NetworkUse,
    /// How many CPUs commands run on, if not all.
    pub cpus: Option<usize>,
    pub limits: Limits,
    pub quotas: Quotas,
    pub isolation: Isolation,
    pub image: Option<Arc<Image>>,
    pub workdir: Option<PathBuf>,
    /// Even one that is large enough for an overlay.
    pub copies_workspace: bool,
    /// Settled by the first run that needs to know, so that all runs get the same tier.
    pub probe: Arc<OnceLock<Result<Probed, String>>>,
}

/// How much of the granted network a task wants.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NetworkUse {
    #[default]
    All,
    /// Some hosts, or in some phases, which takes the proxy.
    Part,
    None,
}

/// What a trial of the `namespaces` tier showed.
#[derive(Clone, Copy)]
pub struct Probed {
    pub(super) has_unix_sockets: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Isolation {
    #[default]
    Auto,
    Namespaces,
    Landlock,
}

impl Policy {
    pub fn is_unconfined(&self) -> bool {
        self.allow_all && self.image.is_none()
    }

    pub(super) fn grants_whole_network(&self) -> bool {
        self.allow_all || self.command_net
    }

    pub fn grants_some_network(&self) -> bool {
        self.grants_whole_network() || !self.command_hosts.is_empty()
    }

    pub(super) fn has_host_network(&self) -> bool {
        self.grants_whole_network() && self.network_use == NetworkUse::All
    }

    pub(super) fn has_proxy(&self) -> bool {
        self.grants_some_network()
            && self.network_use != NetworkUse::None
            && !self.has_host_network()
    }

    /// A flag that was given, and that only the `namespaces` tier can honour.
    pub fn flag_that_needs_namespaces(&self) -> Option<&'static str> {
        let flags = [
            ("--image", self.image.is_some()),
            ("--workdir", self.workdir.is_some()),
            ("--max-processes", self.quotas.processes.is_some()),
            ("--max-disk", self.quotas.disk.is_some()),
            ("--allow-command-host", self.has_proxy()),
        ];
        flags
            .into_iter()
            .find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// The variables that hold keys.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        let granted = self.key_variables.iter().map(String::as_str);
        KEY_VARIABLES.into_iter().chain(granted)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        self.key_names().filter_map(variable)
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.keys().for_each(|key| secrets.add(&key));
        secrets
    }

    /// One of the operator's variables, for a command. The error says why it cannot be had.
    pub fn granted_variable(&self, name: &str) -> Result<String, String> {
        let value = std::env::var(name).ok();
        let holds_key = value
            .as_ref()
            .is_some_and(|value| self.secrets().is_key(value));
        if holds_key || self.key_names().any(|key| key == name) {
            return Err("it is a model's or a cloud's key, which no command gets".to_owned());
        }
        if !self.allow_all && !self.command_variables.iter().any(|granted| granted == name) {
            return Err(format!("it is not granted; pass --allow-env {name}"));
        }
        value.ok_or_else(|| "it is not set".to_owned())
    }
}
