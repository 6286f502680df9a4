//! The flags that shape each run's environment.

use std::path::PathBuf;

use clap::Args;
use nexus_base::paths;
use nexus_container::Quotas;
use nexus_environment::{Capacity, ContainerSpec, Isolation};
use nexus_host::{PlaceError, Settings, workdir};
use nexus_image::{Cache, Mirror};

use super::values::{Misuse, count, one_of, or_variable, path, size, switch};

#[derive(Args)]
#[command(next_help_heading = "The environment (NEXUS_EVAL_IMAGE, NEXUS_EVAL_MAX_DISK and so on)")]
pub struct EnvironmentFlags {
    /// How commands are confined; auto takes the first that works [default: auto]
    #[arg(long, value_name = "TIER", value_parser = one_of(&Isolation::ALL, Isolation::name))]
    isolation: Option<Isolation>,
    /// Run in this OCI layout, OCI or `docker save` archive, root folder, or image from `cache pull`
    #[arg(long, value_name = "PATH[:TAG]|NAME")]
    image: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheFlag,
    /// Where the workspace is, and commands start [default: the image's, or /workspace]
    #[arg(long, value_name = "DIR", value_parser = workdir)]
    workdir: Option<PathBuf>,
    /// Copy even a large workspace, in place of mounting it copy-on-write
    #[arg(long)]
    copy_workspace: bool,
    /// The most processes and threads at once [default: 4096]
    #[arg(long, value_name = "N", value_parser = count)]
    max_processes: Option<u64>,
    /// The memory of all commands together [default: a share of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_command_memory: Option<u64>,
    /// What a run may write, outside its grants [default: a share of the free disk]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_disk: Option<u64>,
}

#[derive(Args, Default)]
pub struct CacheFlag {
    /// Where images are unpacked, and runs write [default: ~/.cache/nexus]
    #[arg(long, value_name = "DIR")]
    image_cache: Option<PathBuf>,
}

impl CacheFlag {
    pub fn resolve(&self) -> Result<Cache, Misuse> {
        or_variable(self.image_cache.clone(), "IMAGE_CACHE", path).map(Cache::at)
    }
}

#[derive(Args)]
pub struct MirrorFlag {
    /// Ask this registry first for Docker Hub's images [variable: NEXUS_EVAL_REGISTRY_MIRROR]
    #[arg(long, value_name = "URL")]
    registry_mirror: Option<Mirror>,
}

impl MirrorFlag {
    pub fn resolve(self) -> Result<Option<Mirror>, Misuse> {
        or_variable(self.registry_mirror, "REGISTRY_MIRROR", str::parse)
    }
}

pub fn isolation(flag: Option<Isolation>) -> Result<Isolation, Misuse> {
    let named = |text: &str| Isolation::ALL.into_iter().find(|it| it.name() == text);
    let parse = move |text: &str| named(text).ok_or("use auto, namespaces or landlock");
    Ok(or_variable(flag, "ISOLATION", parse)?.unwrap_or_default())
}

impl EnvironmentFlags {
    /// All but the image, which a replay does without.
    pub fn spec(&self) -> Result<ContainerSpec, Misuse> {
        Ok(ContainerSpec {
            isolation: isolation(self.isolation)?,
            workdir: or_variable(self.workdir.clone(), "WORKDIR", workdir)?,
            copies_workspace: switch(self.copy_workspace, "COPY_WORKSPACE")?,
            quotas: Quotas {
                processes: or_variable(self.max_processes, "MAX_PROCESSES", count)?,
                memory: or_variable(self.max_command_memory, "MAX_COMMAND_MEMORY", size)?,
                disk: or_variable(self.max_disk, "MAX_DISK", size)?,
            },
            capacity: Capacity::with(self.cache.resolve()?),
            ..ContainerSpec::default()
        })
    }

    pub fn image_name(&self) -> Result<Option<PathBuf>, Misuse> {
        Ok(or_variable(self.image.clone(), "IMAGE", path)?.map(paths::expand_home))
    }

    /// Refuses what cannot work on any machine, and loads the image.
    pub fn prepare(&self, settings: &mut Settings) -> anyhow::Result<()> {
        let name = settings.image_name.clone();
        let placed = settings.place(name.as_deref(), &self.cache.resolve()?, "--");
        placed.map_err(|error| match error {
            PlaceError::Asked(cause) => Misuse(cause).into(),
            PlaceError::Host(fault) => fault.into(),
        })
    }
}
