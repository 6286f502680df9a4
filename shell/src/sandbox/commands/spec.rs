//! All that a keeper is told, and all that it reports.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::confinement;
use crate::effects::commands::{CommandStatus, StartCommand};
use crate::failure::Failure;
use crate::sandbox::{Capabilities, WORKSPACE_FOLDER};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Linux refuses a longer argument.
const MAX_SCRIPT_BYTES: usize = (128 << 10) - 1;
pub const MAX_FILE_BYTES: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub script: String,
    pub working_dir: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// `None` under `--allow-all`.
    pub access: Option<CommandAccess>,
}

#[derive(Serialize, Deserialize)]
pub struct CommandAccess {
    pub system: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

/// `Err` is a fault of the machine.
pub type KeeperReport = Result<CommandStatus, Failure>;

impl Spec {
    pub fn new(command: &StartCommand, capabilities: &mut Capabilities) -> io::Result<Self> {
        let Capabilities {
            policy,
            files,
            session,
            reporter,
            ..
        } = capabilities;
        if command.script.len() > MAX_SCRIPT_BYTES {
            return Err(io::Error::other(
                "the command is over the limit of 128 KiB; put it in a file and run that",
            ));
        }
        if command.script.contains('\0') {
            return Err(io::Error::other(
                "the command holds a nul byte, which no program can be given",
            ));
        }
        let working_dir = files.path_of(command.working_dir)?;
        let own = [WORKSPACE_FOLDER, "home", "tmp"].map(|name| session.join(name));
        own.iter()
            .filter(|folder| !folder.exists())
            .try_for_each(std::fs::create_dir_all)?;

        let [_, home, tmp] = own.each_ref().map(|folder| folder.display().to_string());
        let defaults = [
            ("PATH", SYSTEM_PATH),
            ("HOME", &home),
            ("TMPDIR", &tmp),
            ("LANG", "C.UTF-8"),
        ];
        let mut environment =
            BTreeMap::from(defaults.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if !policy.allow_all {
            // Git stops at a system config that it cannot read, and that file may hold tokens.
            environment.insert("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned());
        }
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        environment.extend(inherited.filter(|(name, value)| {
            let granted =
                !command.bare_env && (policy.allow_all || policy.command_variables.contains(name));
            granted && !policy.key_names().any(|key| key == name) && !reporter.secrets.is_key(value)
        }));
        let search_path = environment.entry("PATH".to_owned()).or_default();
        for root in command.path_dirs.iter().rev() {
            search_path.insert_str(0, &format!("{}:", files.path_of(*root)?.display()));
            if search_path.len() > MAX_SCRIPT_BYTES {
                return Err(io::Error::other("PATH is over the limit of 128 KiB"));
            }
        }

        let access = (!policy.allow_all).then(|| CommandAccess {
            system: confinement::system_paths().to_vec(),
            read: policy.read.clone(),
            write: own.iter().chain(&policy.write).cloned().collect(),
            network: policy.command_net,
        });
        Ok(Self {
            script: command.script.clone(),
            working_dir,
            environment,
            access,
        })
    }
}
