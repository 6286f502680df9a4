//! The flags that several commands share, each with its variable. A flag wins over its variable,
//! except that grants from both add up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use nexus_base::{log, paths, staging, stderr, variable};
use nexus_environment::{ContainerSpec, Workspace};
use nexus_grants::{Grants, HostGrant, ModelName, NetGrant, Trusted};
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_record::{Ceilings, Keep, Limits};
use nexus_trial::{RecordingStore, Recordings, Service};

use super::environment::EnvironmentFlags;
use super::go_style::truth;
use super::values::{Misuse, count, name, or_variable, path, size, switch, timeout, with_list};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(next_help_heading = "Grants (NEXUS_EVAL_ALLOW_READ and so on)")]
pub struct GrantFlags {
    /// Let the config and its commands read this file or folder
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let them read and write it
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let a provider's base_url, or an MCP server's url, name this server
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_net: Vec<NetGrant>,
    /// Let a provider's api_key_env, or an MCP server's headers, name this variable
    #[arg(long, value_name = "NAME", value_parser = name)]
    allow_key_env: Vec<String>,
    /// Pass this variable to commands and MCP servers
    #[arg(long, value_name = "NAME", value_parser = name)]
    allow_env: Vec<String>,
    /// Let commands reach public addresses
    #[arg(long)]
    allow_command_net: bool,
    /// Let commands reach this name, address or CIDR range, private or not
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_command_host: Vec<HostGrant>,
    /// Let a task's tests call this model, through the gateway, if they ask for its vendor's key
    #[arg(long, value_name = "VENDOR/MODEL")]
    allow_verifier_model: Vec<ModelName>,
    /// Grade tasks even where a change of user or owner can only be faked
    #[arg(long)]
    allow_one_user: bool,
    /// Trust the config: grant everything, and without --image do not confine commands
    #[arg(long)]
    allow_all: bool,
}

#[derive(Args)]
#[command(
    next_help_heading = "Each run (NEXUS_EVAL_INSPECT_TIMEOUT, NEXUS_EVAL_WORKSPACE and so on)"
)]
pub struct RunFlags {
    /// The deadline, such as 500ms or 1m30s [default: 60s, or a case's or a task's own]
    #[arg(long, value_name = "DURATION", value_parser = timeout, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// Start the tools in a private copy of this folder
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Leave the session at DIR/<session_id>/
    #[arg(long, value_name = "DIR")]
    keep_sessions: Option<PathBuf>,
    /// The most model calls [default: 10000]
    #[arg(long, value_name = "N", value_parser = count)]
    max_steps: Option<u64>,
    /// Make no further model call once this many tokens are used
    #[arg(long, value_name = "N", value_parser = count)]
    max_tokens: Option<u64>,
    /// The engine's memory [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<u64>,
    /// The engine's work, roughly in WebAssembly instructions [default: 1000000000000]
    #[arg(long, value_name = "N", value_parser = count)]
    fuel: Option<u64>,
    /// Never take an agent's change to this file or folder of the container for tampering; may be repeated
    #[arg(long, value_name = "PATH")]
    trust_change: Vec<PathBuf>,
    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    grants: GrantFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Recordings (NEXUS_EVAL_RECORD and NEXUS_EVAL_REPLAY)")]
pub struct ServiceFlags {
    /// Store each run in this folder
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Answer from the recordings in this folder, and touch nothing else
    #[arg(long, value_name = "DIR", conflicts_with = "record")]
    replay: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

impl GrantFlags {
    pub fn resolve(self) -> Result<Grants, Misuse> {
        let paths = |flags, name| {
            let listed = with_list(flags, name, ':', path)?;
            Ok(listed.iter().map(paths::resolve).collect())
        };

        let grants = Grants {
            allow_all: switch(self.allow_all, "ALLOW_ALL")?,
            read: paths(self.allow_read, "ALLOW_READ")?,
            write: paths(self.allow_write, "ALLOW_WRITE")?,
            home: None,
            net: with_list(self.allow_net, "ALLOW_NET", ',', str::parse)?,
            key_variables: with_list(self.allow_key_env, "ALLOW_KEY_ENV", ',', name)?,
            command_variables: with_list(self.allow_env, "ALLOW_ENV", ',', name)?,
            command_net: switch(self.allow_command_net, "ALLOW_COMMAND_NET")?,
            command_hosts: with_list(
                self.allow_command_host,
                "ALLOW_COMMAND_HOST",
                ',',
                str::parse,
            )?,
            one_user: switch(self.allow_one_user, "ALLOW_ONE_USER")?,
            verifier_models: with_list(
                self.allow_verifier_model,
                "ALLOW_VERIFIER_MODEL",
                ',',
                str::parse,
            )?,
        };
        log::conceal(|| grants.secrets());
        Ok(grants)
    }
}

impl RunFlags {
    pub fn resolve(self) -> anyhow::Result<Settings> {
        let (mut settings, environment) = self.parse()?;
        verify(&settings)?;
        environment.prepare(&mut settings).map(|()| settings)
    }

    pub fn cache(&self) -> Result<Cache, Misuse> {
        self.environment.cache.resolve()
    }

    /// For runs in which no tool acts.
    pub fn resolve_without_environment(self) -> Result<Settings, Misuse> {
        let (settings, _) = self.parse()?;
        verify(&settings).map(|()| settings)
    }

    fn parse(self) -> Result<(Settings, EnvironmentFlags), Misuse> {
        let (usual, highest) = (Limits::default(), Ceilings::default());
        let time = or_variable(self.timeout, "INSPECT_TIMEOUT", timeout)?;
        let memory = or_variable(self.max_memory, "MAX_MEMORY", size)?;
        let fuel = or_variable(self.fuel, "FUEL", count)?;
        let limits = Limits {
            max_steps: or_variable(self.max_steps, "MAX_STEPS", count)?.unwrap_or(usual.max_steps),
            max_memory: memory.unwrap_or(usual.max_memory),
            fuel: fuel.unwrap_or(usual.fuel),
            max_tokens: or_variable(self.max_tokens, "MAX_TOKENS", count)?,
        };
        let in_place = variable("NEXUS_EVAL_INSPECT_KEEP_SESSIONS")
            .is_some_and(|text| truth(&text) != Some(false));
        let keep = match or_variable(self.keep_sessions, "KEEP_SESSIONS", path)? {
            Some(folder) => Keep::Under(paths::resolve(folder)),
            None if in_place => Keep::InPlace,
            None => Keep::No,
        };
        let mut settings = Settings {
            grants: Arc::new(self.grants.resolve()?),
            container: ContainerSpec {
                workspace: or_variable(self.workspace, "WORKSPACE", path)?
                    .map(|folder| Workspace::at(&folder)),
                ..self.environment.spec()?
            },
            limits,
            timeout: time.unwrap_or(DEFAULT_TIMEOUT),
            timeout_multiplier: 1.0,
            ceilings: Ceilings {
                time: time.unwrap_or(highest.time),
                memory: memory.unwrap_or(highest.memory),
                fuel: fuel.unwrap_or(highest.fuel),
            },
            image_name: self.environment.image_name()?,
            keep,
            trusted: Trusted(with_list(self.trust_change, "TRUST_CHANGE", ':', path)?),
            harness: None,
        };
        // A log that is written inside the workspace is no part of it.
        let logs = ["/proc/self/fd/1", "/proc/self/fd/2"]
            .into_iter()
            .filter(|stream| Path::new(stream).is_file());
        settings.hide(logs);
        // Other runs write there.
        settings.hide([self.environment.cache.resolve()?.path()]);
        Ok((settings, self.environment))
    }
}

/// Looks at the paths that the settings name. A replay needs none of them.
fn verify(
    Settings {
        grants,
        container: ContainerSpec { workspace, .. },
        keep,
        ..
    }: &Settings,
) -> Result<(), Misuse> {
    if let Some(path) = workspace
        .iter()
        .map(Workspace::path)
        .find(|it| !it.is_dir())
    {
        let path = path.display();
        return Err(Misuse(format!("--workspace: {path} is not a folder")));
    }
    for missing in grants.read.iter().filter(|path| !path.exists()) {
        stderr::warn(format_args!(
            "--allow-read: {} does not exist",
            missing.display()
        ));
    }
    for key in grants
        .key_names()
        .filter(|key| grants.command_variables.iter().any(|name| name == key))
    {
        stderr::warn(format_args!(
            "--allow-env: {key} is a key, which no command gets"
        ));
    }
    if let Keep::Under(folder) = keep {
        create("--keep-sessions", folder, workspace.as_ref())
    } else {
        Ok(())
    }
}

/// Makes a folder for what no agent may see.
fn create(flag: &str, folder: &Path, workspace: Option<&Workspace>) -> Result<(), Misuse> {
    if workspace.is_some_and(|workspace| workspace.path() == paths::resolve(folder)) {
        return Err(Misuse(format!(
            "{flag} names the workspace itself, where agents would see it; give a folder inside it, or elsewhere"
        )));
    }
    staging::require_writable(folder).map_err(|error| Misuse(format!("{flag}: {error:#}")))
}

impl ServiceFlags {
    pub fn resolve(self) -> anyhow::Result<Service> {
        let cache = self.run.cache()?;
        let folders = match (self.record, self.replay) {
            (None, None) => (
                or_variable(None, "RECORD", path)?,
                or_variable(None, "REPLAY", path)?,
            ),
            flags => flags,
        };
        let (settings, recordings) = match (
            folders.0.map(paths::expand_home),
            folders.1.map(paths::expand_home),
        ) {
            (None, None) => (self.run.resolve()?, Recordings::None),
            (Some(folder), None) => {
                let mut settings = self.run.resolve()?;
                create("--record", &folder, settings.container.workspace.as_ref())?;
                settings.hide([&folder]);
                (settings, Recordings::Record(RecordingStore::open(folder)))
            }
            (None, Some(folder)) => {
                let (mut settings, _) = self.run.parse()?;
                settings.hide([&folder]);
                (settings, Recordings::Replay(RecordingStore::open(folder)))
            }
            (Some(_), Some(_)) => {
                let cause = "NEXUS_EVAL_RECORD and NEXUS_EVAL_REPLAY are both set; unset one";
                return Err(Misuse(cause.to_owned()).into());
            }
        };
        Ok(Service::new(settings, recordings, cache))
    }
}
