//! All that a keeper is told: the command, its environment and what it may touch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::confinement;
use crate::sandbox::files::Files;
use crate::sandbox::secrets::Secrets;
use crate::sandbox::{Policy, WORKSPACE_FOLDER};
use crate::wasm::wit::commands::Command;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Linux refuses a longer argument.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub line: String,
    pub working_dir: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// `None` under `--allow-all`.
    pub bounds: Option<Bounds>,
}

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub system: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

impl Spec {
    pub fn new(
        command: &Command,
        policy: &Policy,
        files: &mut Files,
        session: &Path,
        secrets: &Secrets,
    ) -> Result<Self, String> {
        if command.line.len() > MAX_LINE_BYTES {
            return Err(
                "the command is over the limit of 128 KiB; put it in a file and run that"
                    .to_owned(),
            );
        }
        let mut folder = |root| {
            files
                .root(root)
                .map(|root| root.path.clone())
                .map_err(|error| error.to_string())
        };
        let working_dir = folder(command.working_dir)?;
        let own = [WORKSPACE_FOLDER, "home", "tmp"].map(|name| session.join(name));
        for folder in own.iter().filter(|folder| !folder.exists()) {
            std::fs::create_dir_all(folder)
                .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
        }

        let [_, home, tmp] = own.each_ref().map(|folder| folder.display().to_string());
        // Git stops at a system config that it cannot read, and that file may hold tokens.
        let defaults = [
            ("PATH", SYSTEM_PATH),
            ("HOME", &home),
            ("TMPDIR", &tmp),
            ("LANG", "C.UTF-8"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
        ];
        let defaults = &defaults[..if policy.allow_all { 4 } else { 5 }];
        let mut environment: BTreeMap<_, _> = defaults
            .iter()
            .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()))
            .collect();
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        environment.extend(inherited.filter(|(name, value)| {
            let granted =
                !command.bare_env && (policy.allow_all || policy.command_variables.contains(name));
            granted && !policy.key_names().any(|key| key == name) && !secrets.is_key(value)
        }));
        let search_path = environment.entry("PATH".to_owned()).or_default();
        for root in command.path_dirs.iter().rev() {
            search_path.insert_str(0, &format!("{}:", folder(*root)?.display()));
        }

        let bounds = (!policy.allow_all).then(|| Bounds {
            system: confinement::system_paths().to_vec(),
            read: policy.read.clone(),
            write: own.iter().chain(&policy.write).cloned().collect(),
            network: policy.command_net,
        });
        Ok(Self {
            line: command.line.clone(),
            working_dir,
            environment,
            bounds,
        })
    }
}
