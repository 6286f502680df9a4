//! The variables that a command starts with.

use std::collections::BTreeMap;

use nexus_container::protocol::{Network, PROXY_PORT};
use nexus_contract::secrets::Secrets;
use nexus_grants::Hosts;
use nexus_record::effects::commands::Tier;

use crate::blueprint::{Blueprint, HOME_FOLDER, TEMP_FOLDER};
use crate::container::Container;
use crate::layout;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
/// Java takes neither its folders nor a proxy from the usual variables.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// A command's variables. With `bare`, none of the operator's is passed on.
pub fn variables(container: &Container, bare: bool, secrets: &Secrets) -> BTreeMap<String, String> {
    let Blueprint { spec, view, .. } = &container.blueprint;
    let mut variables: BTreeMap<_, _> = defaults(container)
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    variables.extend(
        spec.image
            .iter()
            .flat_map(|image| image.facts.variables.clone()),
    );
    if !bare && (view.grants.allow_all || !view.grants.command_variables.is_empty()) {
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        variables.extend(inherited.filter(|(name, value)| {
            let is_granted = container.blueprint.is_unconfined() || view.passes_variable(name);
            is_granted && !view.grants.key_names().any(|key| key == name) && !secrets.is_key(value)
        }));
    }
    variables.extend(container.phase.actor.variables.clone());
    if container.blueprint.network() == Network::Proxied {
        point_at_proxy(container, &mut variables);
    }
    variables
}

fn defaults(container: &Container) -> Vec<(&'static str, String)> {
    let mut defaults = vec![("PATH", SYSTEM_PATH.to_owned())];
    if let Some(image) = &container.spec().image {
        defaults.push(("HOME", container.phase.actor.account_in(image).home.clone()));
        return defaults;
    }
    let [home, temp] = match (&container.phase.checks_folder, container.tier()) {
        (None, Some(Tier::Namespaces)) => [layout::HOME, layout::TEMP].map(String::from),
        (of_checks, _) => {
            let folder = of_checks
                .as_ref()
                .unwrap_or(&container.blueprint.folder.path);
            [HOME_FOLDER, TEMP_FOLDER].map(|name| folder.join(name).display().to_string())
        }
    };
    if container.tier() == Some(Tier::Landlock) {
        // Git stops at a system config that it cannot read, and that file may hold tokens.
        defaults.push(("GIT_CONFIG_NOSYSTEM", "1".to_owned()));
        defaults.push((
            JAVA_OPTIONS,
            format!("-Djava.io.tmpdir=\"{temp}\" -Duser.home=\"{home}\""),
        ));
    }
    defaults.extend([
        ("HOME", home),
        ("TMPDIR", temp),
        ("LANG", "C.UTF-8".to_owned()),
    ]);
    defaults
}

/// A granted name of loopback means the host's.
pub fn proxied_loopback_names(container: &Container) -> Vec<&'static str> {
    let granted = &container.view().grants.command_hosts;
    let hosts = || granted.iter().map(|it| it.host.trim_matches(['[', ']']));
    LOOPBACK_NAMES
        .into_iter()
        .filter(|name| match &container.phase.actor.hosts {
            of_task if !of_task.admits(name) => false,
            Hosts::Only(_) if container.view().grants.has_whole_network() => true,
            _ => hosts().any(|host| host.eq_ignore_ascii_case(name)),
        })
        .collect()
}

fn point_at_proxy(container: &Container, variables: &mut BTreeMap<String, String>) {
    let proxied = proxied_loopback_names(container);
    let direct: Vec<_> = LOOPBACK_NAMES
        .into_iter()
        .filter(|name| !proxied.contains(name))
        .collect();
    variables.insert("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned());
    let address = format!("http://127.0.0.1:{PROXY_PORT}");
    for (name, value) in [
        ("http_proxy", &address),
        ("https_proxy", &address),
        ("no_proxy", &direct.join(",")),
    ] {
        variables.extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    let options = variables.entry(JAVA_OPTIONS.to_owned()).or_default();
    options.extend(["http", "https"].map(|scheme| {
        format!(" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}")
    }));
    *options += " -Daether.connector.http.useSystemProperties=true";
    // Java adds all of loopback to any list that is not empty.
    if !proxied.is_empty() {
        *options += " -Dhttp.nonProxyHosts=";
    }
}
