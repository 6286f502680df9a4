//! The operator's grants, as the flags gave them. They never change after that.

use std::path::PathBuf;

use nexus_base::{paths, variable};
use nexus_contract::secrets::Secrets;

use crate::command_hosts::HostGrant;
use crate::model_name::ModelName;
use crate::path::Granted;
use crate::servers::NetGrant;

/// The variables that hold keys in every run, whichever provider it uses.
pub const KEY_VARIABLES: [&str; 13] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "OPENAI_API_KEY",
];

#[derive(Clone, Default)]
pub struct Grants {
    pub allow_all: bool,
    /// The readable paths: absolute, with links resolved, as are the `write` paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// A suite's folder, where a relative path that is only read is looked for first.
    pub home: Option<PathBuf>,
    pub net: Vec<NetGrant>,
    pub key_variables: Vec<String>,
    pub command_variables: Vec<String>,
    pub command_net: bool,
    pub command_hosts: Vec<HostGrant>,
    /// Whether a task is graded though its changes of user had to be faked.
    pub one_user: bool,
    /// The models that a task's tests may call.
    pub verifier_models: Vec<ModelName>,
}

impl Grants {
    pub fn path_grants(&self, writable: bool) -> impl Iterator<Item = &PathBuf> {
        self.write
            .iter()
            .chain(if writable { &[][..] } else { &self.read })
    }

    /// What a config means by a path that it reads: absolute, with links resolved.
    pub fn locate(&self, path: &str) -> PathBuf {
        let at_home = self.home.as_ref().map(|home| home.join(path));
        paths::resolve(at_home.filter(|it| it.exists()).unwrap_or(path.into()))
    }

    /// That path as `--allow-read` takes it, from the current folder.
    pub fn for_flag(&self, path: &str) -> String {
        match self.locate(path) {
            found if found == paths::resolve(path) => path.to_owned(),
            found => found.display().to_string(),
        }
    }

    pub fn admit_path(&self, path: &str, writable: bool) -> Option<Granted> {
        let path = match writable {
            true => paths::resolve(path),
            false => self.locate(path),
        };
        if self.allow_all {
            return Some(Granted {
                grant: path,
                rest: PathBuf::new(),
            });
        }
        Granted::among(self.path_grants(writable), &path)
    }

    pub fn may_read(&self, path: &str) -> bool {
        self.admit_path(path, false).is_some()
    }

    pub fn has_whole_network(&self) -> bool {
        self.allow_all || self.command_net
    }

    pub fn has_some_network(&self) -> bool {
        self.has_whole_network() || !self.command_hosts.is_empty()
    }

    /// The variables that hold keys.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        let granted = self.key_variables.iter().map(String::as_str);
        KEY_VARIABLES.into_iter().chain(granted)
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

    /// The operator's keys, for scrubbing.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.key_names()
            .filter_map(variable)
            .for_each(|key| secrets.add(&key));
        secrets
    }

    /// Whether a config may name this server.
    pub fn admits_server(&self, host: &str, port: u16) -> bool {
        self.allow_all || self.net.iter().any(|grant| grant.covers(host, port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granting(grant: &str) -> Grants {
        Grants {
            net: vec![grant.parse().unwrap()],
            ..Grants::default()
        }
    }

    #[test]
    fn a_host_alone_admits_any_port_and_no_other_host() {
        assert!(granting("Models.test").admits_server("models.test", 1));
        assert!(!granting("models.test").admits_server("a.models.test", 443));
    }

    #[test]
    fn a_port_narrows_the_grant() {
        assert!(granting("[::1]:80").admits_server("[::1]", 80));
        assert!(!granting("[::1]:80").admits_server("[::1]", 81));
    }

    #[test]
    fn a_url_or_a_bad_port_is_no_grant() {
        for text in ["", "http://a", "a/b", "a:99999", "a:", "u@a", "*.a"] {
            assert!(text.parse::<NetGrant>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_path_grant_ends_at_a_folder_boundary() {
        let grants = Grants {
            read: vec!["/nowhere/data".into()],
            ..Grants::default()
        };
        assert!(grants.admit_path("/nowhere/x/../data/a", false).is_some());
        assert!(grants.admit_path("/nowhere/data/a", true).is_none());
        assert!(grants.admit_path("/nowhere/data-2", false).is_none());
        assert!(grants.admit_path("/nowhere/data/../key", false).is_none());
    }
}
