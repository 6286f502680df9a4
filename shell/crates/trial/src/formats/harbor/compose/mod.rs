//! A task's `docker-compose.yaml`, which adds services beside `main`, and may change that.

mod schema;
mod service;
mod sites;
mod variables;

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Folder, SMALL_FILE};
use nexus_container::protocol::MAX_SERVICES;
use nexus_environment::MAIN_SERVICE;
use nexus_grants::Grants;
use serde_yaml::Value;

pub use self::schema::Condition;
pub use self::service::Service;
use self::service::{Attachment, MountSource, Reader};
pub use self::sites::{Placement, place};
use self::variables::{Expander, Lookup};
use super::layout::LOG_FOLDERS;
use super::manifest::{Variables, host_variable};

pub const COMPOSE_FILE: &str = "docker-compose.yaml";
/// Stands for the image that `main` is built as.
pub const MAIN_IMAGE: &str = "nexus-main";
/// An init process hands the shell a descriptor for each.
const MAX_MOUNTS: usize = 50;

#[derive(Clone)]
pub struct Compose {
    task: Folder,
    /// The task's folder that has the file.
    folder: String,
    document: Value,
    /// Harbor's own variables, and the task's, whose values may name the host's.
    variables: Variables,
    /// As they are without the host's variables, which is how their images are known. `main` is first.
    pub services: Vec<Service>,
    pub host_variables: BTreeSet<String>,
}

impl Compose {
    /// `None` if the folder has no such file. `variables` are the task's, and those of its settings.
    pub fn read(task: &Folder, folder: &str, mut variables: Variables) -> Result<Option<Self>> {
        if !task.join(folder).has(COMPOSE_FILE) {
            return Ok(None);
        }
        let mut set = |name: &str, value: &str| variables.insert(name.to_owned(), value.to_owned());
        set("CONTEXT_DIR", ".");
        set("MAIN_IMAGE_NAME", MAIN_IMAGE);
        for (name, folder) in ["AGENT_LOGS", "VERIFIER_LOGS", "ARTIFACTS"]
            .iter()
            .zip(LOG_FOLDERS)
        {
            set(&format!("HOST_{name}_PATH"), folder);
            set(&format!("ENV_{name}_PATH"), folder);
        }
        let mut compose = Self {
            document: task.join(folder).yaml(COMPOSE_FILE, SMALL_FILE)?,
            task: task.clone(),
            folder: folder.to_owned(),
            variables,
            services: Vec::new(),
            host_variables: BTreeSet::new(),
        };
        let named = RefCell::new(BTreeSet::new());
        compose.services = compose.parse(&|name, _| {
            named.borrow_mut().insert(name.to_owned());
            Lookup::Unknown
        })?;
        compose.host_variables = named.into_inner();
        Ok(Some(compose))
    }

    /// The services with the host's variables that are granted. Also says why each other is blank.
    pub fn granted(&self, grants: &Grants) -> Result<(Vec<Service>, BTreeSet<String>)> {
        let blanks = RefCell::new(BTreeSet::new());
        let services = self.parse(&|name, has_default| match grants.granted_variable(name) {
            Ok(value) => Lookup::Set(value),
            Err(cause) => {
                // `harbor task migrate` writes this one, and Harbor gives it no value either.
                if !has_default && name != "TEST_DIR" {
                    let remark = format!("{COMPOSE_FILE} gets no value for {name}: {cause}");
                    blanks.borrow_mut().insert(remark);
                }
                Lookup::Unset
            }
        })?;
        Ok((services, blanks.into_inner()))
    }

    /// The paths in the task that it names.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.services.iter().flat_map(|service| {
            let of_build = service
                .build
                .iter()
                .flat_map(|it| [&it.context, &it.dockerfile]);
            let mounted = service.mounts.iter().filter_map(|it| match &it.source {
                MountSource::Path(path) => Some(path),
                _ => None,
            });
            of_build.chain(mounted).chain(&service.variable_files)
        })
    }

    fn parse(&self, of_host: &dyn Fn(&str, bool) -> Lookup) -> Result<Vec<Service>> {
        let lookup = |name: &str, has_default| match self.variables.get(name) {
            None => of_host(name, has_default),
            Some(value) => match host_variable(value) {
                None => Lookup::Set(value.clone()),
                Some((name, default)) => {
                    of_host(name, has_default || default.is_some()).or(default)
                }
            },
        };
        let services = self.services_with(Expander::new(&lookup));
        services.with_context(|| format!("{}/{COMPOSE_FILE}", self.folder))
    }

    fn services_with(&self, mut expander: Expander) -> Result<Vec<Service>> {
        let folder = self.task.join(&self.folder);
        if folder.has(".env") {
            expander.defaults = expander
                .read_file(&folder.text(".env", SMALL_FILE)?)
                .context(".env")?;
        }
        let mut document = self.document.clone();
        ensure!(!document.is_null(), "it is empty; restore it, or remove it");
        expander.expand_all(&mut document)?;
        let mut file = read_file(document)?;
        file.services.entry(MAIN_SERVICE.to_owned()).or_default();
        // Harbor turns on no profile.
        file.services
            .retain(|name, it| name == MAIN_SERVICE || it.iter().all(|it| it.profiles.is_empty()));
        ensure!(
            file.services.len() <= MAX_SERVICES.into(),
            "it has over {MAX_SERVICES} services"
        );
        let written = Vec::from_iter(
            file.services
                .iter_mut()
                .map(|(name, it)| (name.clone(), it.take())),
        );
        let reader = Reader {
            task: &self.task,
            folder: &self.folder,
            file: &file,
            expander: &expander,
        };
        let read = |(name, written): (String, Option<_>)| {
            let service = reader.service(name.clone(), written.unwrap_or_default());
            service
                .and_then(verified)
                .with_context(|| format!("service {name}"))
        };
        let mut services = written.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        services.sort_by_key(|it| it.name != MAIN_SERVICE);
        require_order(&services).map(|()| services)
    }
}

fn read_file(document: Value) -> Result<schema::File> {
    let mut unknown = None;
    let mut note = |key: serde_ignored::Path| {
        let key = key.to_string().replace(".?", "");
        if !key
            .rsplit('.')
            .next()
            .is_some_and(|it| it.starts_with("x-"))
        {
            unknown.get_or_insert(key);
        }
    };
    let source = serde_ignored::Deserializer::new(document, &mut note);
    let file = serde_path_to_error::deserialize(source).map_err(|error| anyhow!("{error}"))?;
    match unknown {
        None => Ok(file),
        Some(key) => bail!(
            "nexus does not support the key `{key}`; remove it, or run this task with Harbor itself"
        ),
    }
}

fn verified(service: Service) -> Result<Service> {
    ensure!(
        service.mounts.len() <= MAX_MOUNTS,
        "it has over {MAX_MOUNTS} volumes"
    );
    let mut names = vec![&service.name];
    names.extend(service.host_name.iter().chain(&service.aliases));
    names.extend(service.links.iter().map(|(alias, _)| alias));
    names.extend(service.extra_hosts.iter().map(|(name, _)| name));
    if let Attachment::Networks { aliases, .. } = &service.attachment {
        names.extend(aliases.values().flatten());
    }
    for name in names {
        let is_plain = name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        ensure!(
            is_plain && (1..=64).contains(&name.len()),
            "{name:?} cannot be a host's name"
        );
    }
    Ok(service)
}

/// Fails unless the services can be started one after another.
fn require_order(services: &[Service]) -> Result<()> {
    for Service { name, needs, .. } in services {
        if let Some((other, _)) = needs
            .iter()
            .find(|(other, _)| services.iter().all(|it| it.name != *other))
        {
            bail!("service {name} needs {other:?}, and there is no such service");
        }
    }
    let mut waiting = BTreeSet::from_iter(services.iter().map(|it| it.name.as_str()));
    for service in services.iter().cycle().take(services.len().pow(2)) {
        if service
            .needs
            .iter()
            .all(|(other, _)| !waiting.contains(other.as_str()))
        {
            waiting.remove(service.name.as_str());
        }
    }
    let waiting = Vec::from_iter(waiting).join(", ");
    ensure!(
        waiting.is_empty(),
        "these services wait for each other: {waiting}"
    );
    Ok(())
}
