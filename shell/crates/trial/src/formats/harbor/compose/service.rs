//! One service of a Compose file, with its short forms spelled out and its paths checked.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Folder, SMALL_FILE, paths};
use nexus_container::Quotas;
use nexus_container::protocol::Restart;
use nexus_image::{Build, DOCKERFILE, HealthTest};

use super::schema::{self, Condition, Form, MountKind, Parsed, Time};
use super::variables::Expander;
use crate::formats::harbor::layout::LOG_FOLDERS;
use crate::formats::harbor::manifest::Variables;

/// A task with no Compose file has the default, as its `main`.
#[derive(Clone, Default)]
pub struct Service {
    pub name: String,
    pub image: Option<String>,
    pub build: Option<Build>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub variables: Variables,
    /// The files of the task that it took variables from.
    pub variable_files: Vec<String>,
    pub workdir: Option<PathBuf>,
    pub user: Option<String>,
    pub needs: Vec<(String, Condition)>,
    /// What it leaves at zero is the image's.
    pub health: Option<HealthTest>,
    pub mounts: Vec<Mount>,
    pub attachment: Attachment,
    pub host_name: Option<String>,
    /// Its further names on every network.
    pub aliases: Vec<String>,
    /// Names that it alone has for other services, and for addresses.
    pub links: Vec<(String, String)>,
    pub extra_hosts: Vec<(String, IpAddr)>,
    pub has_ports: bool,
    pub restart: Restart,
    pub has_open_input: bool,
    pub cpus: Option<usize>,
    pub quotas: Quotas,
}

#[derive(Clone)]
pub enum Attachment {
    /// Its networks, each with its aliases there. With none, it reaches no other service.
    Networks {
        aliases: BTreeMap<String, Vec<String>>,
        is_internal: bool,
    },
    /// It is in this service's network.
    Beside(String),
}

impl Default for Attachment {
    fn default() -> Self {
        Self::Networks {
            aliases: BTreeMap::new(),
            is_internal: false,
        }
    }
}

#[derive(Clone)]
pub struct Mount {
    pub source: MountSource,
    pub target: PathBuf,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub enum MountSource {
    /// A volume with no name is one service's own.
    Volume {
        name: Option<String>,
        is_seeded: bool,
    },
    Temporary,
    /// A path in the task.
    Path(String),
    /// One of the folders that Harbor gives `main`.
    Logs(&'static str),
}

/// What a service is read with.
pub struct Reader<'a> {
    pub task: &'a Folder,
    /// The task's folder that has the Compose file.
    pub folder: &'a str,
    pub file: &'a schema::File,
    pub expander: &'a Expander<'a>,
}

impl Reader<'_> {
    pub fn service(&self, name: String, mut written: schema::Service) -> Result<Service> {
        ensure!(
            !written.privileged.is_on(),
            "it is `privileged`, and no service gets a privilege here"
        );
        let attachment = self.attachment(&mut written)?;
        let (variables, variable_files) = self.variables(&mut written)?;
        let links = Vec::from_iter(written.links.iter().map(|link| {
            let (service, alias) = link.split_once(':').unwrap_or((link, link));
            (alias.to_owned(), service.to_owned())
        }));
        let is_needed = |(name, it): &(String, schema::Dependency)| {
            it.required.0 != Some(false) || self.file.services.contains_key(name)
        };
        let needs = written.depends_on.0.into_iter().filter(is_needed);
        let mut needs = Vec::from_iter(needs.map(|(name, it)| (name, it.condition)));
        needs.extend(
            links
                .iter()
                .map(|(_, service)| (service.clone(), Condition::Started)),
        );
        if let Attachment::Beside(owner) = &attachment {
            needs.push((owner.clone(), Condition::Started));
        }
        let temporary = written
            .tmpfs
            .map(listed)
            .unwrap_or_default()
            .into_iter()
            .map(|line| {
                let target = line.split(':').next().unwrap_or_default();
                mount(MountSource::Temporary, target, false)
            });
        let mounts = written
            .volumes
            .into_iter()
            .map(|it| self.mount(it))
            .chain(temporary);
        let is_tcp = |port: &Form<schema::Port>| match port {
            Form::Short(text) => !text.ends_with("/udp"),
            Form::Long(port) => port.protocol.as_deref() != Some("udp"),
        };
        let mut ports = written
            .expose
            .into_iter()
            .map(Form::Short)
            .chain(written.ports);
        let limits = written.deploy.resources.limits;
        let workdir = written.working_dir.filter(|it| !it.is_empty());
        Ok(Service {
            name,
            image: written.image.filter(|it| !it.is_empty()),
            build: written
                .build
                .map(|it| self.build(it))
                .transpose()
                .context("build")?,
            entrypoint: written
                .entrypoint
                .map(words)
                .transpose()
                .context("entrypoint")?,
            command: written.command.map(words).transpose().context("command")?,
            variables,
            variable_files,
            workdir: workdir
                .as_deref()
                .map(absolute)
                .transpose()
                .context("working_dir")?,
            user: written.user.filter(|it| !it.is_empty()),
            needs,
            health: written.healthcheck.map(health),
            mounts: mounts.collect::<Result<_>>().context("volumes")?,
            attachment,
            host_name: written.hostname.filter(|it| !it.is_empty()),
            aliases: Vec::from_iter(written.container_name.filter(|it| !it.is_empty())),
            links,
            extra_hosts: written
                .extra_hosts
                .split(&['=', ':'])
                .map(extra_host)
                .collect::<Result<_>>()?,
            has_ports: ports.any(|it| is_tcp(&it)),
            restart: restart(written.restart.as_deref())?,
            has_open_input: written.stdin_open.is_on() || written.tty.is_on(),
            cpus: limits
                .cpus
                .0
                .or(written.cpus.0)
                .filter(|it| *it > 0.0)
                .map(|it| it.ceil() as usize),
            quotas: Quotas {
                processes: limits
                    .pids
                    .0
                    .or(written.pids_limit.0)
                    .filter(|it| *it > 0)
                    .map(i64::unsigned_abs),
                memory: limits
                    .memory
                    .0
                    .or(written.mem_limit.0)
                    .map(|it| it.0)
                    .filter(|it| *it > 0),
                disk: None,
            },
        })
    }

    /// A path as it lies in the task. `from` is the folder there that it starts at.
    fn path(from: &str, written: &str) -> Result<String> {
        let top = Path::new("/ task");
        let path = paths::normalise(&top.join(from).join(written));
        let inside = path
            .strip_prefix(top)
            .ok()
            .filter(|_| !written.starts_with('~'));
        let inside = inside
            .with_context(|| format!("{written:?} lies outside the task; put a copy in it"))?;
        Ok(inside.display().to_string())
    }

    fn build(&self, written: Form<schema::Build>) -> Result<Build> {
        let written = match written {
            Form::Short(context) => schema::Build {
                context: Some(context),
                ..schema::Build::default()
            },
            Form::Long(build) => build,
        };
        let context = Self::path(self.folder, written.context.as_deref().unwrap_or_default())?;
        let arguments = written.args.split(&['=']);
        Ok(Build {
            dockerfile: Self::path(
                &context,
                written.dockerfile.as_deref().unwrap_or(DOCKERFILE),
            )?,
            context,
            arguments: arguments.filter_map(|it| self.with_value(it)).collect(),
            target: written.target,
        })
    }

    fn with_value(&self, (name, value): (String, Option<String>)) -> Option<(String, String)> {
        let value = value.or_else(|| self.expander.value_of(&name))?;
        Some((name, value))
    }

    fn variables(&self, written: &mut schema::Service) -> Result<(Variables, Vec<String>)> {
        let files = match written.env_file.take() {
            Some(Form::Short(path)) => vec![Form::Short(path)],
            Some(Form::Long(files)) => files,
            None => Vec::new(),
        };
        let (mut variables, mut paths) = (Variables::new(), Vec::new());
        for file in files {
            let (path, is_required) = match file {
                Form::Short(path) => (path, true),
                Form::Long(file) => (file.path, file.required.0 != Some(false)),
            };
            let path = paths.push_mut(Self::path(self.folder, &path).context("env_file")?);
            if is_required || self.task.has(&path) {
                let text = self.task.text(&path, SMALL_FILE)?;
                variables.extend(self.expander.read_file(&text).context(path.clone())?);
            }
        }
        let own = std::mem::take(&mut written.environment).split(&['=']);
        variables.extend(own.filter_map(|it| self.with_value(it)));
        Ok((variables, paths))
    }

    fn attachment(&self, written: &mut schema::Service) -> Result<Attachment> {
        let mut networks = std::mem::take(&mut written.networks.0);
        let mode = written.network_mode.as_deref().filter(|it| !it.is_empty());
        ensure!(
            mode.is_none() || networks.is_empty(),
            "it has both network_mode and networks; give one"
        );
        let alone = |is_internal| Attachment::Networks {
            aliases: BTreeMap::new(),
            is_internal,
        };
        match mode.map(|mode| (mode, mode.strip_prefix("service:"))) {
            Some(("none", _)) => return Ok(alone(true)),
            Some(("bridge", _)) => return Ok(alone(false)),
            Some((_, Some(owner))) => return Ok(Attachment::Beside(owner.to_owned())),
            Some((mode, None)) => {
                bail!("network_mode may be none, bridge or service:NAME, and not {mode:?}")
            }
            None if networks.is_empty() => networks.push(("default".to_owned(), <_>::default())),
            None => {}
        }
        let mut is_internal = true;
        for (name, _) in &networks {
            let network = self.file.networks.get(name);
            ensure!(
                network.is_some() || name == "default",
                "the file's `networks` lacks {name:?}"
            );
            is_internal &= network.into_iter().flatten().any(|it| it.internal.is_on());
        }
        let aliases = networks
            .into_iter()
            .map(|(name, it)| (name, it.aliases))
            .collect();
        Ok(Attachment::Networks {
            aliases,
            is_internal,
        })
    }

    fn mount(&self, written: Form<schema::Mount>) -> Result<Mount> {
        let (kind, name, target, is_read_only, is_seeded) = match written {
            Form::Long(it) => (
                it.kind,
                it.source,
                it.target,
                it.read_only.is_on(),
                !it.volume.nocopy.is_on(),
            ),
            Form::Short(line) => {
                let (name, rest) = line.split_once(':').unwrap_or(("", &line));
                let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
                let has = |option| options.split(',').any(|it| it == option);
                let kind = if name.starts_with(['.', '/', '~']) {
                    MountKind::Bind
                } else {
                    MountKind::Volume
                };
                (
                    kind,
                    Some(name.to_owned()),
                    target.to_owned(),
                    has("ro"),
                    !has("nocopy"),
                )
            }
        };
        let source = match (kind, name.filter(|it| !it.is_empty())) {
            (MountKind::Tmpfs, _) => MountSource::Temporary,
            (MountKind::Volume, Some(name)) if !self.file.volumes.contains_key(&name) => {
                bail!("the file's `volumes` lacks {name:?}; a path begins with ./")
            }
            (MountKind::Volume, name) => MountSource::Volume { name, is_seeded },
            (MountKind::Bind, path) => {
                let path = path.context("a bind needs a source")?;
                match LOG_FOLDERS.into_iter().find(|it| *it == path) {
                    Some(folder) => MountSource::Logs(folder),
                    None => MountSource::Path(Self::path(self.folder, &path)?),
                }
            }
        };
        mount(source, &target, is_read_only)
    }
}

fn mount(source: MountSource, target: &str, is_read_only: bool) -> Result<Mount> {
    let target = absolute(target)?;
    let is_the_kernels = ["/proc", "/sys", "/dev"]
        .iter()
        .any(|it| target.starts_with(it));
    ensure!(
        target.parent().is_some() && (!is_the_kernels || target == Path::new("/dev/shm")),
        "nothing can be mounted at {target:?}"
    );
    Ok(Mount {
        source,
        target,
        is_read_only,
    })
}

fn absolute(path: &str) -> Result<PathBuf> {
    ensure!(path.starts_with('/'), "{path:?} is not an absolute path");
    Ok(paths::normalise(path.as_ref()))
}

fn listed(written: Form<Vec<String>>) -> Vec<String> {
    match written {
        Form::Short(item) => vec![item],
        Form::Long(items) => items,
    }
}

/// Compose splits a line as a shell would, and runs none.
fn words(written: Form<Vec<String>>) -> Result<Vec<String>> {
    match written {
        Form::Short(line) => shlex::split(&line).context("it lacks a closing quote"),
        Form::Long(words) => Ok(words),
    }
}

fn health(written: schema::Health) -> HealthTest {
    let nanoseconds = |time: Parsed<Time>| {
        time.0
            .map_or(0, |it| it.0.as_nanos().try_into().unwrap_or(u64::MAX))
    };
    HealthTest {
        test: match written.test {
            _ if written.disable.is_on() => Some(vec!["NONE".to_owned()]),
            Some(Form::Short(script)) => Some(vec!["CMD-SHELL".to_owned(), script]),
            test => test.map(listed),
        },
        interval: nanoseconds(written.interval),
        timeout: nanoseconds(written.timeout),
        start_period: nanoseconds(written.start_period),
        retries: written.retries.0.unwrap_or(0),
    }
}

fn extra_host((name, address): (String, Option<String>)) -> Result<(String, IpAddr)> {
    let parsed = address.and_then(|it| it.trim_matches(['[', ']']).parse().ok());
    let address = parsed.with_context(|| {
        format!("extra_hosts: {name:?} needs an address; no service reaches the host")
    })?;
    Ok((name, address))
}

fn restart(written: Option<&str>) -> Result<Restart> {
    Ok(match written.unwrap_or_default() {
        "" | "no" | "false" => Restart::Never,
        "always" | "unless-stopped" => Restart::Always,
        "on-failure" | "on-failure:0" => Restart::OnFailure(u32::MAX),
        other => {
            let count = other
                .strip_prefix("on-failure:")
                .and_then(|it| it.parse().ok());
            Restart::OnFailure(
                count.context("restart may be no, always, unless-stopped or on-failure[:N]")?,
            )
        }
    })
}
