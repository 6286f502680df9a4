//! What the model is told of its environment. It holds nothing that differs between two runs with
//! the same flags, so that they send the same requests.

use super::{Environment, Hosts, layout};
use crate::effects::commands::Tier;
use crate::sandbox::Quota;
use crate::sandbox::keeper::protocol::{Network, Powers};

const LASTING: &str = "Background processes keep running until the run ends; send their output to a file to read it later. Commands get no input.";

impl Environment {
    pub(in crate::sandbox) fn describe(&self, tier: Tier) -> String {
        let mut sentences = match tier {
            Tier::Namespaces => self.describe_namespaces(),
            Tier::Landlock => vec![
                "You can write only in the workspace, $HOME and $TMPDIR, and not in /tmp or /dev/shm. System folders are read-only, and there are no terminals, Unix sockets or root powers.".to_owned(),
                if self.policy.command_net { "The network is available." } else { "There is no network, not even on localhost." }.to_owned(),
            ],
            Tier::Unconfined => vec!["Commands run directly on the host, with its files and its network.".to_owned()],
        };
        for (verb, paths) in [
            ("read", &self.policy.read),
            ("read and write", &self.policy.write),
        ] {
            let paths = paths
                .iter()
                .filter(|path| tier == Tier::Landlock || !layout::is_own_place(path));
            let paths = listed(paths.map(|path| path.display()));
            if !paths.is_empty() && tier != Tier::Unconfined {
                sentences.push(format!("You can also {verb} {paths}."));
            }
        }
        sentences.push(LASTING.to_owned());
        let quotas = self.policy.quotas;
        let given: Vec<_> = [Quota::Memory, Quota::Processes, Quota::Disk]
            .into_iter()
            .filter(|quota| quotas.given(*quota).is_some())
            .collect();
        if !given.is_empty() {
            sentences.push(format!(
                "A command is ended if it passes {}.",
                listed(given.iter().map(|quota| quotas.name(*quota)))
            ));
        }
        sentences.join(" ")
    }

    fn proxied_hosts(&self) -> String {
        match (&self.actor.hosts, self.policy.grants_whole_network()) {
            (Hosts::AllGranted, true) => "web servers".to_owned(),
            (Hosts::Only(patterns), true) => listed(patterns.iter()),
            (of_task, false) => {
                let granted = self.policy.command_hosts.iter();
                listed(granted.filter(|grant| of_task.admits(&grant.host)))
            }
        }
    }

    fn describe_namespaces(&self) -> Vec<String> {
        let user = self.user();
        let workdir = self.workdir();
        let machine = match (&self.policy.image, user.uid, user.powers) {
            (None, ..) => {
                "This is a private Linux sandbox. You can write in the workspace, $HOME and /tmp; system folders are read-only, and you have no root powers."
            }
            (_, _, Powers::LoneRoot) => {
                "This is a private Linux container with no init system. You are root, and the only user: chown and su seem to succeed, and change nothing."
            }
            (_, 0, _) => "This is a private Linux container with no init system. You are root.",
            _ => "This is a private Linux container with no init system. You are not root.",
        };
        let proxied_hosts = self.proxied_hosts();
        let network = match self.network() {
            Network::Host => "The network is available.".to_owned(),
            Network::Proxied if !proxied_hosts.is_empty() => format!(
                "Beyond localhost you can reach only {proxied_hosts}, through the proxy in $http_proxy and $https_proxy."
            ),
            Network::Loopback | Network::Proxied => {
                "There is no network beyond localhost.".to_owned()
            }
        };
        let terminals = match self.policy.probe.get() {
            Some(Ok(probed)) if !probed.has_unix_sockets => {
                "Unix sockets are not available, so tmux does not work."
            }
            _ => "To drive an interactive program, run it in tmux, if that is installed.",
        };
        let mut sentences = vec![
            machine.to_owned(),
            format!("The workspace is {}.", workdir.display()),
            network,
        ];
        let proxied = self.proxied_loopback_names();
        if self.network() == Network::Proxied && !proxied.is_empty() {
            sentences.push(format!(
                "Requests to {} go to that proxy too, so turn it off to reach your own servers.",
                listed(proxied.iter())
            ));
        }
        if self.policy.image.is_some() || self.has_workspace_to_overlay() {
            sentences.push("Move a folder that was here at the start with `mv`; `git mv` and rename() may fail on it.".to_owned());
        }
        sentences.push(terminals.to_owned());
        sentences
    }
}

fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
