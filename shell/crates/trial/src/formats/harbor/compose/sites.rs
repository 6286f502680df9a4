//! Gives each service its place: an address, the services that it reaches and their names, and its volumes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nexus_base::{Folder, paths};
use nexus_container::protocol::{HOST_NAME, MAIN_ADDRESS};
use nexus_environment::checks::RESULTS_FOLDER;
use nexus_environment::{Site, Volume, VolumeMount, VolumeSource};

use super::service::{Attachment, Mount, MountSource, Service};

pub struct Placement {
    /// For each service, with whether it reaches nothing but other services.
    pub sites: Vec<(Site, bool)>,
    pub volumes: Vec<Volume>,
}

/// The service whose network another is in, which is most often that one itself.
struct Owner<'a> {
    index: usize,
    networks: &'a BTreeMap<String, Vec<String>>,
    is_internal: bool,
}

/// `main` is first, and the dependencies among the services form no circle.
pub fn place(services: &[Service], task: &Folder) -> Result<Placement> {
    let mut volumes = Volumes::of(services, task)?;
    let mut sites = Vec::from_iter((0..services.len()).map(|index| site(services, index)));
    for (index, service) in services.iter().enumerate() {
        for mount in &service.mounts {
            match (&mount.source, index) {
                // It has those folders in any case.
                (MountSource::Logs(folder), 0) if mount.target == Path::new(folder) => continue,
                (MountSource::Logs(RESULTS_FOLDER), _) => bail!(
                    "service {} mounts the verifier's logs, which only the tests may write here; share ${{HOST_ARTIFACTS_PATH}} instead",
                    service.name
                ),
                (MountSource::Logs(folder), _) if !volumes.by_name.contains_key(*folder) => {
                    let (target, is_read_only) = (folder.into(), false);
                    let of_main = Mount {
                        target,
                        is_read_only,
                        ..mount.clone()
                    };
                    sites[0].0.mounts.push(volumes.mount(&of_main)?);
                }
                _ => {}
            }
            sites[index].0.mounts.push(volumes.mount(mount)?);
        }
    }
    let volumes = volumes.all;
    Ok(Placement { sites, volumes })
}

fn index_of(services: &[Service], name: &str) -> usize {
    services
        .iter()
        .position(|it| it.name == name)
        .unwrap_or_default()
}

fn owner(services: &[Service], index: usize) -> Owner<'_> {
    match &services[index].attachment {
        Attachment::Beside(name) => owner(services, index_of(services, name)),
        Attachment::Networks {
            aliases,
            is_internal,
        } => Owner {
            index,
            networks: aliases,
            is_internal: *is_internal,
        },
    }
}

fn site(services: &[Service], index: usize) -> (Site, bool) {
    let address = |owner: &Owner| Ipv4Addr::from_bits(MAIN_ADDRESS.to_bits() + owner.index as u32);
    let (service, own) = (&services[index], owner(services, index));
    let (mut names, mut peers) = (Vec::new(), Vec::new());
    for (other_index, other) in services.iter().enumerate() {
        let theirs = owner(services, other_index);
        let shared = || {
            theirs
                .networks
                .iter()
                .filter(|(name, _)| own.networks.contains_key(*name))
        };
        if theirs.index != own.index {
            if shared().next().is_none() {
                continue;
            }
            peers.extend((theirs.index == other_index).then(|| address(&theirs)));
        }
        let links = service
            .links
            .iter()
            .filter(|(_, to)| *to == other.name)
            .map(|(alias, _)| alias);
        let all = [&other.name]
            .into_iter()
            .chain(&other.host_name)
            .chain(&other.aliases);
        let all = all
            .chain(links)
            .chain(shared().flat_map(|(_, aliases)| aliases));
        names.extend(all.map(|name| (name.to_ascii_lowercase(), address(&theirs).into())));
    }
    if peers.is_empty() {
        names
            .iter_mut()
            .for_each(|(_, address)| *address = Ipv4Addr::LOCALHOST.into());
    }
    names.splice(0..0, service.extra_hosts.clone());
    let named = &services[own.index];
    let usual_name = if own.index == 0 {
        HOST_NAME
    } else {
        &named.name
    };
    let site = Site {
        address: address(&own),
        host_name: named.host_name.as_deref().unwrap_or(usual_name).to_owned(),
        peers,
        names,
        beside: (own.index != index).then(|| named.name.clone()),
        mounts: Vec::new(),
    };
    (site, own.is_internal)
}

struct Volumes {
    /// The task's folder, with links resolved.
    top: PathBuf,
    all: Vec<Volume>,
    /// A path that the task lacks, and a folder of logs, count as names too.
    by_name: BTreeMap<String, usize>,
}

impl Volumes {
    /// Begins with a copy of each path that some service may write, so that the task never changes.
    fn of(services: &[Service], task: &Folder) -> Result<Self> {
        let mut volumes = Self {
            top: paths::resolve(task.path()),
            all: Vec::new(),
            by_name: BTreeMap::new(),
        };
        let mut written = Vec::new();
        let mut read = Vec::new();
        for mount in services.iter().flat_map(|it| &it.mounts) {
            if let MountSource::Path(path) = &mount.source {
                let list = if mount.is_read_only {
                    &mut read
                } else {
                    &mut written
                };
                list.extend(volumes.on_host(path)?);
            }
        }
        // What is written shows through any folder above it too.
        read.retain(|folder| written.iter().any(|it| it.starts_with(folder)));
        written.append(&mut read);
        written.sort();
        written.dedup_by(|inner, outer| inner.starts_with(outer));
        volumes.all.extend(written.into_iter().map(Volume::Copy));
        Ok(volumes)
    }

    /// `None` if the task has nothing there.
    fn on_host(&self, path: &str) -> Result<Option<PathBuf>> {
        let Ok(found) = self.top.join(path).canonicalize() else {
            return Ok(None);
        };
        ensure!(
            found.starts_with(&self.top) && (found.is_dir() || found.is_file()),
            "the volume {path:?} is a link that leaves the task, or a special file; put a copy in its place"
        );
        Ok(Some(found))
    }

    fn index(&mut self, name: Option<&str>, mode: u32) -> usize {
        let mut add = || {
            self.all.push(Volume::Empty(mode));
            self.all.len() - 1
        };
        match name {
            Some(name) => *self.by_name.entry(name.to_owned()).or_insert_with(add),
            None => add(),
        }
    }

    fn mount(&mut self, mount: &Mount) -> Result<VolumeMount> {
        let whole = |index| VolumeSource::Volume(index, PathBuf::new());
        let source = match &mount.source {
            MountSource::Volume {
                name,
                is_seeded: true,
            } => VolumeSource::Seeded(self.index(name.as_deref(), 0o755)),
            MountSource::Volume { name, .. } => whole(self.index(name.as_deref(), 0o755)),
            MountSource::Temporary => whole(self.index(None, 0o1777)),
            MountSource::Logs(folder) => whole(self.index(Some(folder), 0o777)),
            MountSource::Path(path) => match self.on_host(path)? {
                None => whole(self.index(Some(&format!("./{path}")), 0o755)),
                Some(path) => {
                    let in_copy =
                        self.all
                            .iter()
                            .enumerate()
                            .find_map(|(index, volume)| match volume {
                                Volume::Copy(original) => Some(VolumeSource::Volume(
                                    index,
                                    path.strip_prefix(original).ok()?.into(),
                                )),
                                Volume::Empty(_) => None,
                            });
                    in_copy.unwrap_or(VolumeSource::Original(path))
                }
            },
        };
        Ok(VolumeMount {
            source,
            target: mount.target.clone(),
            is_read_only: mount.is_read_only,
        })
    }
}
