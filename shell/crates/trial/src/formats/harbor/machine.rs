//! What a task's `[environment]` asks for, and where its image comes from.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Folder, Listing, fingerprint, paths};
use nexus_grants::Hosts;
use nexus_image::DOCKERFILE;
use nexus_record::{TaskServer, TaskTransport};

use super::layout::ENVIRONMENT_FOLDER;
use super::manifest::{EnvironmentTable, NetworkMode, UserName, Variables};
use crate::health_check::{HealthCheck, Number, Seconds};

const COMPOSE_FILE: &str = "docker-compose.yaml";

pub struct Machine {
    pub image: ImageSource,
    /// A folder of the task whose files are put in the working folder.
    pub upload: Option<String>,
    pub workdir: Option<PathBuf>,
    pub cpus: Option<usize>,
    /// Its memory in bytes, as is the disk.
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub variables: Variables,
    pub hosts: Hosts,
    pub health_check: Option<HealthCheck>,
    pub mcp_servers: Vec<TaskServer>,
    pub skills: Option<PathBuf>,
}

/// Where an image comes from: a name, a context, or both.
#[derive(Clone)]
pub struct ImageSource {
    /// The image to pull.
    pub name: Option<String>,
    /// The folder of the task that has a Dockerfile.
    pub context: Option<String>,
    pub build_timeout: Duration,
    /// Whether it is a separate verifier's own.
    pub holds_tests: bool,
}

impl ImageSource {
    /// The image of a folder of the task, or `None` if there is neither a name nor a Dockerfile.
    pub(super) fn find(
        task: &Folder,
        context: &str,
        table: Option<&EnvironmentTable>,
    ) -> Result<Option<Self>> {
        ensure!(
            !task.join(context).has(COMPOSE_FILE),
            "it has {context}/{COMPOSE_FILE}, and nexus runs one container from one image; run this task with Harbor itself"
        );
        let name = table.and_then(|table| table.docker_image.clone());
        let timeout = table.and_then(|table| table.build_timeout_sec);
        let source = Self {
            name: name.filter(|name| !name.is_empty()),
            context: task
                .join(context)
                .has(DOCKERFILE)
                .then(|| context.to_owned()),
            build_timeout: timeout.unwrap_or(Seconds::of::<600>()).0,
            holds_tests: context != ENVIRONMENT_FOLDER,
        };
        Ok((source.name.is_some() || source.context.is_some()).then_some(source))
    }

    /// Changes with anything of the task's that goes into the image.
    pub fn key(&self, files: &Listing) -> String {
        let context = files.within(self.context.as_deref().as_slice()).digest();
        let parts = (&self.name, context, std::env::consts::ARCH);
        fingerprint::<16>(&nexus_contract::json::to_text(&parts))
    }
}

impl Machine {
    /// The role for its entry point, its health check and its hooks.
    pub fn own_role(&self) -> Role {
        Role {
            user: None,
            timeout: Duration::MAX,
            hosts: self.hosts.clone(),
            variables: Variables::new(),
        }
    }

    pub(super) fn new(
        table: &EnvironmentTable,
        image: ImageSource,
        upload: Option<String>,
    ) -> Result<Self> {
        let is_linux = |os: &String| os.eq_ignore_ascii_case("linux");
        let lacking = [
            (table.gpus.0 > 0.0, "a GPU"),
            (table.tpu.is_some(), "a TPU"),
            (!table.os.iter().all(is_linux), "another system than Linux"),
        ];
        if let Some((_, what)) = lacking.iter().find(|(is_needed, _)| *is_needed) {
            bail!("it needs {what}, which nexus cannot give; run this task with Harbor itself");
        }
        for server in &table.mcp_servers {
            let (key, value) = match server.transport {
                TaskTransport::Stdio => ("command", &server.command),
                TaskTransport::Sse | TaskTransport::StreamableHttp => ("url", &server.url),
            };
            ensure!(
                !server.name.is_empty() && !value.is_empty(),
                "environment.mcp_servers: {:?} needs a `name` and a `{key}`",
                server.name
            );
        }
        let hosts = hosts(table.network_mode, table.allowed_hosts.as_deref())?;
        Ok(Self {
            image,
            upload,
            workdir: table
                .workdir
                .as_deref()
                .filter(|path| !path.is_empty())
                .map(workdir)
                .transpose()?,
            cpus: table
                .cpus
                .filter(|cpus| cpus.0 > 0.0)
                .map(|cpus| cpus.0.ceil() as usize),
            memory: bytes(table.memory_mb, table.memory.as_ref()).context("environment.memory")?,
            disk: bytes(table.storage_mb, table.storage.as_ref()).context("environment.storage")?,
            variables: table.env.clone(),
            hosts: hosts.unwrap_or(match table.allow_internet {
                Some(false) => Hosts::NONE,
                _ => Hosts::AllGranted,
            }),
            health_check: table.healthcheck.clone(),
            mcp_servers: table.mcp_servers.clone(),
            skills: table.skills_dir.as_ref().map(PathBuf::from),
        })
    }
}

/// The hosts that a table asks for, or `None` if it says nothing of the network.
pub fn hosts(mode: Option<NetworkMode>, allowed: Option<&[String]>) -> Result<Option<Hosts>> {
    let allowed = allowed.unwrap_or_default();
    ensure!(
        allowed.is_empty() || mode == Some(NetworkMode::Allowlist),
        "allowed_hosts needs network_mode = \"allowlist\""
    );
    let normal = |host: &String| host.trim().trim_end_matches('.').to_ascii_lowercase();
    Ok(mode.map(|mode| match mode {
        NetworkMode::Public => Hosts::AllGranted,
        NetworkMode::NoNetwork | NetworkMode::Allowlist => {
            Hosts::Only(allowed.iter().map(normal).collect())
        }
    }))
}

fn workdir(text: &str) -> Result<PathBuf> {
    ensure!(
        Path::new(text).is_absolute(),
        "environment.workdir must be an absolute path, such as /app"
    );
    Ok(paths::normalise(text.as_ref()))
}

/// A size in bytes. `older` is the spelling with a unit, such as `2G`.
fn bytes(mebibytes: Option<Number>, older: Option<&toml::Value>) -> Result<Option<u64>> {
    let parse = |text: &str| {
        let text = text.trim().to_ascii_uppercase();
        let units = [('G', 1024.0), ('M', 1.0), ('K', 1.0 / 1024.0)];
        let size = units.iter().find_map(|(unit, factor)| {
            Some(text.strip_suffix(*unit)?.trim().parse::<f64>().ok()? * factor)
        });
        size.context("give a size such as \"2G\" or \"512M\"")
    };
    let older = older.and_then(toml::Value::as_str).map(parse).transpose()?;
    let given = mebibytes
        .map(|Number(size)| size)
        .or(older)
        .filter(|size| *size >= 1.0);
    Ok(given.map(|size| (size as u64).saturating_mul(1 << 20)))
}

/// How one party's commands run.
#[derive(Clone)]
pub struct Role {
    /// The image's own, if `None`.
    pub user: Option<UserName>,
    pub timeout: Duration,
    pub hosts: Hosts,
    /// Its variables, beside the machine's.
    pub variables: Variables,
}
