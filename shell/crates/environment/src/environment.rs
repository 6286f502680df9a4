//! A trial's containers, and the files that go from one to another, or out to the host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use glob::Pattern;
use nexus_base::{Deadline, scratch};
use nexus_grants::Grants;
use nexus_record::effects::commands::Tier;
use nexus_record::{Keep, RunFolder};

use crate::container::{Container, TIMEOUT};
use crate::copy::{Copier, Origin};
use crate::site::Volume;
use crate::spec::{ContainerSpec, Isolation};

const SAVE_TIMEOUT: Duration = Duration::from_secs(10);

/// What Harbor calls the container in which the agent acts.
pub const MAIN_SERVICE: &str = "main";

/// What an environment has beside the agent's container.
#[derive(Clone, Default)]
pub struct Sidecars {
    pub containers: BTreeMap<String, ContainerSpec>,
    pub volumes: Vec<Volume>,
}

/// A trial's containers. Dropping it ends them all.
pub struct Environment {
    /// Where the agent acts.
    pub main: Container,
    pub sidecars: BTreeMap<String, Container>,
    pub(crate) volumes: Vec<Volume>,
    /// A kept folder that is to get the final workspace only as the environment ends.
    pub unsaved: Option<Arc<RunFolder>>,
}

impl Drop for Environment {
    fn drop(&mut self) {
        if let Some(folder) = self.unsaved.take() {
            self.save_workspace(&folder);
        }
        // All at once, since each takes a while to go.
        let all = self.sidecars.values().filter_map(Container::namespaces);
        all.for_each(|namespaces| namespaces.init.kill());
    }
}

impl Environment {
    /// Plans the containers, and starts nothing.
    pub fn new(
        grants: &Arc<Grants>,
        main: ContainerSpec,
        sidecars: Sidecars,
        folder: &Arc<RunFolder>,
    ) -> Self {
        // The operator's files and variables are for the agent and its checks.
        let network_only = || Grants {
            read: Vec::new(),
            write: Vec::new(),
            ..Grants::clone(grants)
        };
        let plan = |(name, spec)| {
            let withheld_variables = grants.command_variables.clone();
            let spec = ContainerSpec {
                withheld_variables,
                ..spec
            };
            (
                name,
                Container::new(network_only().into(), spec, Arc::clone(folder)),
            )
        };
        Self {
            main: Container::new(Arc::clone(grants), main, Arc::clone(folder)),
            sidecars: sidecars.containers.into_iter().map(plan).collect(),
            volumes: sidecars.volumes,
            unsaved: None,
        }
    }

    /// Each container with its service's name, the agent's first.
    pub fn containers(&self) -> impl Iterator<Item = (&str, &Container)> + Clone {
        let sidecars = self.sidecars.iter().map(|(name, it)| (name.as_str(), it));
        [(MAIN_SERVICE, &self.main)].into_iter().chain(sidecars)
    }

    /// Leaves the agent's workspace, as it now is, in a run's folder. Warns of what is missing there.
    pub fn save_workspace(&mut self, folder: &RunFolder) {
        let gaps = self.copy_workspace_out(folder);
        folder.warn_of_gaps(
            gaps.unwrap_or_else(|error| vec![format!("cannot copy the workspace: {error}")]),
        );
    }

    fn copy_workspace_out(&mut self, folder: &RunFolder) -> io::Result<Vec<String>> {
        let main = &mut self.main;
        if main.namespaces().is_none() {
            main.copy_workspace_to_host(Deadline::despite_signals(Duration::MAX))?;
            return Ok(std::mem::take(&mut main.warnings));
        }
        let (workdir, upper) = (
            main.workdir(),
            main.namespaces().and_then(|it| it.upper.as_ref()),
        );
        let source = match upper.filter(|_| workdir.parent().is_none()) {
            // Of a whole image, only what was changed.
            Some(upper) => upper.try_clone()?,
            None => main.folder_to_read(&workdir, Deadline::despite_signals(SAVE_TIMEOUT))?,
        };
        let path = folder.path.join(RunFolder::WORKSPACE_FOLDER);
        let partial = path.with_extension("partial");
        fs::create_dir(&partial)?;
        let target = Dir::open_ambient_dir(&partial, ambient_authority())?;
        let mut copier = Copier::new(Origin::Agent, &target);
        main.as_root(|| copier.copy(&source))?;
        scratch::remove(&path);
        fs::rename(partial, path)?;
        let gap = |(path, cause): &(PathBuf, String)| {
            let (folder, path) = (RunFolder::WORKSPACE_FOLDER, path.display());
            format!("{folder}/ lacks {path}, {cause}")
        };
        Ok(copier.skipped.iter().map(gap).collect())
    }
}

/// Puts what is at this path in the same place in another container, if anything is there.
/// A link there stands for what it leads to.
pub fn copy_between(
    from: &Container,
    to: &mut Container,
    path: &Path,
    excluded: &[Pattern],
) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("the root folder cannot be copied"));
    };
    let Ok((source, original)) = from.follow(path) else {
        return Ok(());
    };
    let Ok(found) = from.as_root(|| source.symlink_metadata(&original)) else {
        return Ok(());
    };
    if found.is_dir() {
        to.empty_folder(path)?;
    }
    let target = to.folder_to_fill(parent)?;
    let mut copier = Copier::new(Origin::Agent, &target);
    to.as_root(|| copier.copy_artifact((&source, &original), name.as_ref(), excluded))?;
    if found.is_dir() {
        to.share_folder(path)
    } else {
        Ok(())
    }
}

/// Whether commands would have this machine's own ports, as they do under Landlock.
pub fn shares_host_network(grants: &Arc<Grants>, spec: &ContainerSpec) -> bool {
    if !grants.command_net || spec.image.is_some() || spec.isolation == Isolation::Namespaces {
        return false;
    }
    let spec = ContainerSpec {
        workspace: None,
        ..spec.clone()
    };
    let tier = RunFolder::create(&Keep::No).and_then(|folder| {
        Container::new(Arc::clone(grants), spec, folder.into())
            .choose_tier(Deadline::after(TIMEOUT))
    });
    matches!(tier, Ok(Ok(Tier::Landlock)))
}
