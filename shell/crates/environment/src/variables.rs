//! The variables that a command starts with.

use std::collections::BTreeMap;

use nexus_container::protocol::{SHELL_PORT, Uplink};
use nexus_contract::secrets::Secrets;
use nexus_record::effects::commands::Tier;

use crate::blueprint::{Blueprint, HOME_FOLDER, TEMP_FOLDER};
use crate::container::Container;
use crate::{layout, network};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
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
    if uses_proxy(container) {
        point_at_proxy(container, &mut variables);
    }
    variables
}

fn defaults(container: &Container) -> Vec<(&'static str, String)> {
    let mut defaults = vec![("PATH", SYSTEM_PATH.to_owned())];
    if let Some(image) = &container.spec().image {
        defaults.push(("HOME", container.phase.actor.account_in(image).home.clone()));
        defaults.push(("HOSTNAME", container.spec().site.host_name.clone()));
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

/// The names of loopback that mean the host's, or else those that do not.
pub fn loopback_names(container: &Container, of_host: bool) -> Vec<&'static str> {
    let names = network::loopback_names(&container.view().grants, &container.phase.actor.hosts);
    let chosen = names
        .into_iter()
        .filter(|(_, is_hosts)| *is_hosts == of_host);
    chosen.map(|(name, _)| name).collect()
}

/// Whether this phase's commands need the proxy.
pub fn uses_proxy(container: &Container) -> bool {
    let network = container.blueprint.network();
    container.tier() == Some(Tier::Namespaces)
        && network.has_proxy
        && (network.uplink == Uplink::Tap || !loopback_names(container, true).is_empty())
}

fn point_at_proxy(container: &Container, variables: &mut BTreeMap<String, String>) {
    let [proxied, mut direct] = [true, false].map(|of_host| loopback_names(container, of_host));
    let site = &container.spec().site;
    let peers = site.peers.iter().map(ToString::to_string);
    let services = Vec::from_iter(site.names.iter().map(|(name, _)| name.clone()).chain(peers));
    let spare = network::SPARE_LOOPBACK.to_string();
    direct.extend([&site.host_name, "0.0.0.0"]);
    direct.extend(proxied.contains(&"127.0.0.1").then_some(spare.as_str()));
    direct.extend(services.iter().map(String::as_str));
    direct.extend(proxied.is_empty().then_some("127.0.0.0/8"));
    variables.insert("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned());
    let address = format!("http://127.0.0.1:{SHELL_PORT}");
    for (name, value) in [
        ("http_proxy", &address),
        ("https_proxy", &address),
        ("no_proxy", &direct.join(",")),
    ] {
        variables.extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    let options = variables.entry(JAVA_OPTIONS.to_owned()).or_default();
    options.extend(["http", "https"].map(|scheme| {
        format!(" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={SHELL_PORT}")
    }));
    *options += " -Daether.connector.http.useSystemProperties=true";
    // Java adds all of loopback to any list that is not empty.
    if !proxied.is_empty() {
        *options += " -Dhttp.nonProxyHosts=";
    } else if !services.is_empty() {
        *options += &format!(" -Dhttp.nonProxyHosts={}", services.join("|"));
    }
}
