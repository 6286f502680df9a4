//! What a task's `[environment]` asks for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::paths;
use nexus_container::Quotas;
use nexus_grants::Hosts;
use nexus_record::{TaskServer, TaskTransport};

use super::definition::Definition;
use super::manifest::{EnvironmentTable, NetworkMode, UserName, Variables};
use crate::health_check::{HealthCheck, Number};

pub struct Machine {
    pub definition: Definition,
    pub workdir: Option<PathBuf>,
    pub cpus: Option<usize>,
    pub quotas: Quotas,
    pub variables: Variables,
    pub hosts: Hosts,
    pub health_check: Option<HealthCheck>,
    pub mcp_servers: Vec<TaskServer>,
    pub skills: Option<PathBuf>,
}

impl EnvironmentTable {
    fn quotas(&self) -> Result<Quotas> {
        Ok(Quotas {
            processes: None,
            memory: bytes(self.memory_mb, self.memory.as_ref()).context("environment.memory")?,
            disk: bytes(self.storage_mb, self.storage.as_ref()).context("environment.storage")?,
        })
    }

    /// What Harbor gives a Compose file of it.
    pub fn compose_variables(&self) -> Result<Variables> {
        let own = [
            ("CPUS", self.cpus.map(|cpus| cpus.0.to_string())),
            (
                "MEMORY",
                self.quotas()?
                    .memory
                    .map(|bytes| format!("{}M", bytes >> 20)),
            ),
            ("PREBUILT_IMAGE_NAME", self.docker_image.clone()),
        ];
        let own = own.map(|(name, value)| (name.to_owned(), value.unwrap_or_default()));
        Ok(self.env.clone().into_iter().chain(own).collect())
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

    pub(super) fn new(table: &EnvironmentTable, definition: Definition) -> Result<Self> {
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
            definition,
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
            quotas: table.quotas()?,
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
