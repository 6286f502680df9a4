//! The variables that a command starts with.

use std::collections::BTreeMap;

use nexus_contract::secrets::Secrets;

use super::host::{HOME_FOLDER, TEMP_FOLDER};
use super::{Environment, Hosts, layout};
use crate::effects::commands::Tier;
use crate::sandbox::keeper::protocol::PROXY_PORT;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
/// Java takes neither its folders nor a proxy from the usual variables.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

impl Environment {
    /// With `bare`, none of the operator's is passed on.
    pub(in crate::sandbox) fn variables(
        &self,
        bare: bool,
        secrets: &Secrets,
    ) -> BTreeMap<String, String> {
        let policy = &self.policy;
        let mut variables: BTreeMap<_, _> = self
            .defaults()
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        variables.extend(
            policy
                .image
                .iter()
                .flat_map(|image| image.facts.variables.clone()),
        );
        if !bare && (policy.allow_all || !policy.command_variables.is_empty()) {
            let inherited = std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            });
            variables.extend(inherited.filter(|(name, value)| {
                let is_granted = policy.is_unconfined() || policy.command_variables.contains(name);
                is_granted && !policy.key_names().any(|key| key == name) && !secrets.is_key(value)
            }));
        }
        variables.extend(self.actor.variables.clone());
        if policy.has_proxy() {
            self.point_at_proxy(&mut variables);
        }
        variables
    }

    fn defaults(&self) -> Vec<(&'static str, String)> {
        let mut defaults = vec![("PATH", SYSTEM_PATH.to_owned())];
        if let Some(image) = &self.policy.image {
            defaults.push(("HOME", self.actor.account_in(image).home.clone()));
            return defaults;
        }
        let [home, temp] = match (&self.checks_folder, self.tier) {
            (None, Some(Tier::Namespaces)) => [layout::HOME, layout::TEMP].map(String::from),
            (of_checks, _) => {
                let folder = of_checks.as_ref().unwrap_or(&self.session);
                [HOME_FOLDER, TEMP_FOLDER].map(|name| folder.join(name).display().to_string())
            }
        };
        if self.tier == Some(Tier::Landlock) {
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
    pub(super) fn proxied_loopback_names(&self) -> Vec<&'static str> {
        let hosts = || {
            self.policy
                .command_hosts
                .iter()
                .map(|grant| grant.host.trim_matches(['[', ']']))
        };
        LOOPBACK_NAMES
            .into_iter()
            .filter(|name| match &self.actor.hosts {
                of_task if !of_task.admits(name) => false,
                Hosts::Only(_) if self.policy.grants_whole_network() => true,
                _ => hosts().any(|host| host.eq_ignore_ascii_case(name)),
            })
            .collect()
    }

    fn point_at_proxy(&self, variables: &mut BTreeMap<String, String>) {
        let proxied = self.proxied_loopback_names();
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
            variables
                .extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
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
}
