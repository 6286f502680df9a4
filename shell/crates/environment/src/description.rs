//! What the model is told of its environment. It holds nothing that differs between two runs with
//! the same flags, so that they send the same requests.

use nexus_container::Quota;
use nexus_container::protocol::{Powers, Uplink};
use nexus_grants::Hosts;
use nexus_record::effects::commands::Tier;

use crate::container::Container;
use crate::variables::{loopback_names, uses_proxy};
use crate::{layout, support};

const LASTING: &str = "Background processes keep running until the run ends; send their output to a file to read it later. Commands get no input.";

pub fn describe(container: &Container, tier: Tier) -> String {
    let mut sentences = match tier {
        Tier::Namespaces => describe_namespaces(container),
        Tier::Landlock => vec![
            "You can write only in the workspace, $HOME and $TMPDIR, and not in /tmp or /dev/shm. System folders are read-only, and there are no terminals, Unix sockets or root powers.".to_owned(),
            if container.view().grants.command_net { "The network is available." } else { "There is no network, not even on localhost." }.to_owned(),
        ],
        Tier::Unconfined => vec!["Commands run directly on the host, with its files and its network.".to_owned()],
    };
    for (verb, paths) in [
        ("read", &container.view().grants.read),
        ("read and write", &container.view().grants.write),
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
    let quotas = container.spec().quotas;
    let given = Quota::ALL
        .into_iter()
        .filter_map(|quota| Some(quota.name(quotas.of(quota)?)));
    let given = listed(given);
    if !given.is_empty() {
        sentences.push(format!("A command is ended if it passes {given}."));
    }
    sentences.join(" ")
}

fn describe_network(container: &Container) -> String {
    let (grants, of_task) = (&container.view().grants, &container.phase.actor.hosts);
    let hosts = match (of_task, grants.has_whole_network()) {
        _ if container.spec().is_offline => Some(String::new()),
        (Hosts::AllGranted, true) => None,
        (Hosts::Only(patterns), true) => Some(listed(patterns.iter())),
        (_, false) => Some(listed(
            grants.command_hosts.iter().filter(|it| it.meets(of_task)),
        )),
    };
    let way = match container.blueprint.network().uplink {
        Uplink::Tap => ", through the proxy in $http_proxy and $https_proxy",
        Uplink::Tun => "",
    };
    match hosts.as_deref() {
        None => format!("The network is available{way}."),
        Some("") => "There is no network beyond localhost.".to_owned(),
        Some(hosts) => format!("Beyond localhost you can reach only {hosts}{way}."),
    }
}

fn describe_namespaces(container: &Container) -> Vec<String> {
    let user = container.blueprint.user(&container.phase.actor);
    let workdir = container.workdir();
    let machine = match (&container.spec().image, user.uid, user.powers) {
        (None, ..) => {
            "This is a private Linux sandbox. You can write in the workspace, $HOME and /tmp; system folders are read-only, and you have no root powers."
        }
        (_, _, Powers::LoneRoot) => {
            "This is a private Linux container with no init system. You are root, and the only user: chown and su seem to succeed, and change nothing."
        }
        (_, 0, _) => "This is a private Linux container with no init system. You are root.",
        _ => "This is a private Linux container with no init system. You are not root.",
    };
    let terminals = match container
        .namespaces()
        .map(|it| Ok(it.support))
        .or_else(|| support::known(container.spec()))
    {
        Some(Ok(support)) if !support.has_unix_sockets => {
            "Unix sockets are not available, so tmux does not work."
        }
        _ => "To drive an interactive program, run it in tmux, if that is installed.",
    };
    let mut sentences = vec![
        machine.to_owned(),
        format!("The workspace is {}.", workdir.display()),
        describe_network(container),
    ];
    let proxied = loopback_names(container, true);
    if uses_proxy(container) && !proxied.is_empty() {
        sentences.push(format!(
            "Requests to {} go to the host, through the proxy in $http_proxy, so turn it off to reach your own servers.",
            listed(proxied.iter())
        ));
    }
    if !container.spec().site.peers.is_empty() {
        sentences.push("The task's other services can be reached by name in any case.".to_owned());
    }
    sentences.push(terminals.to_owned());
    sentences
}

fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
