//! How runs are to go: what the flags say, and what a request or a task adds to that.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nexus_base::{Failure, failure, paths, stderr};
use nexus_environment::{ContainerSpec, Isolation, shares_host_network, users};
use nexus_grants::{Grants, Trusted};
use nexus_image::Cache;
use nexus_record::{Ceilings, Keep, Limits};

use crate::harness::Harness;

pub enum PlaceError {
    /// What was asked for cannot work, for this reason.
    Asked(String),
    Host(Failure),
}

/// How the operator wants runs to go.
#[derive(Clone)]
pub struct Settings {
    pub grants: Arc<Grants>,
    /// The one in which the agent acts.
    pub container: ContainerSpec,
    pub limits: Limits,
    pub timeout: Duration,
    /// What the time limits of cases and tasks are multiplied by.
    pub timeout_multiplier: f64,
    pub ceilings: Ceilings,
    /// The image as the operator named it. A replay does not load it.
    pub image_name: Option<PathBuf>,
    pub keep: Keep,
    /// The paths at which an agent's change is never taken for tampering.
    pub trusted: Trusted,
    /// The harness, in a session.
    pub harness: Option<Harness>,
}

impl Settings {
    /// A task's own time limit, as far as the operator allows.
    pub fn allowed(&self, timeout: Duration) -> Duration {
        multiplied(timeout, self.timeout_multiplier).min(self.ceilings.time)
    }

    /// A copy for an extra run, which leaves nothing on the host.
    pub fn leaving_nothing(&self) -> Self {
        let mut grants = Grants::clone(&self.grants);
        grants.read.append(&mut grants.write);
        Self {
            grants: Arc::new(grants),
            keep: Keep::No,
            ..self.clone()
        }
    }

    /// Shares the machine among runs, and says how many may go at once, of the number that the
    /// operator wants.
    pub fn side_by_side(&mut self, wanted: usize) -> usize {
        if wanted > 1 && shares_host_network(&self.grants, &self.container) {
            stderr::warn(
                "under Landlock, --allow-command-net shares this machine's ports, so runs go one at a time",
            );
            return 1;
        }
        let (spec, mut jobs) = (&mut self.container, wanted);
        spec.capacity.jobs = jobs;
        // The defaults shrink with the jobs instead.
        if jobs > 1
            && spec.quotas.memory.or(spec.quotas.disk).is_some()
            && spec.how_many_fit() < jobs
        {
            jobs = spec.how_many_fit();
            stderr::warn(format_args!(
                "running {jobs} at once, not {wanted}, since this machine's memory holds no more; lower --max-command-memory or --max-disk"
            ));
        }
        jobs
    }

    /// Keeps these from every agent, though its workspace or a grant holds them.
    pub fn hide(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        let resolved = paths.into_iter().map(paths::resolve);
        self.container.hidden.hide(resolved);
    }

    /// Hides the workspace's repository if an agent could take these tests from it.
    pub fn hide_history_of(&mut self, tests: &[PathBuf]) {
        let container = &mut self.container;
        if let Some(workspace) = container.workspace.as_ref().filter(|_| !tests.is_empty()) {
            container.hidden.hide_history_of(tests, workspace.path());
        }
    }

    /// Hides earlier commands' outputs too, and git's copies of all that is hidden, in each folder
    /// that an agent gets. It searches so many entries of each grant, and of the workspace.
    pub fn hide_outputs(&mut self, of_grants: usize, of_workspace: usize) {
        let grants = self.grants.read.iter().chain(&self.grants.write);
        let grants = grants.map(|grant| (grant.as_path(), of_grants));
        let workspace = self
            .container
            .workspace
            .as_ref()
            .map(|workspace| (workspace.path(), of_workspace));
        for (folder, max_entries) in grants.chain(workspace) {
            self.container.hidden.hide_outputs_in(folder, max_entries);
            self.container.hidden.hide_history_in(folder);
        }
    }

    /// Refuses what cannot work on any machine, and loads the image. `dashes` goes before the
    /// names in a message, which are flags or a request's fields.
    pub fn place(
        &mut self,
        image: Option<&Path>,
        cache: &Cache,
        dashes: &str,
    ) -> Result<(), PlaceError> {
        let (spec, refuse) = (&self.container, |cause| Err(PlaceError::Asked(cause)));
        let has_image = image.is_some() || spec.image.is_some();
        if let Some(flag) = image
            .map(|_| "--image")
            .or(spec.flag_that_needs_namespaces(&self.grants))
        {
            let name = flag.replacen("--", dashes, 1);
            if spec.isolation == Isolation::Landlock {
                return refuse(format!(
                    "{name} needs namespaces; use --isolation namespaces, or leave it out"
                ));
            }
            if self.grants.allow_all && !has_image {
                return refuse(format!(
                    "{name} cannot hold under --allow-all, which runs commands unconfined; add {dashes}image, or give narrower grants"
                ));
            }
        }
        if spec.workdir.as_deref() == Some(Path::new("/"))
            && (!has_image || spec.workspace.is_some())
        {
            return refuse(format!(
                "{dashes}workdir: a workspace cannot cover /; give a folder, such as /app"
            ));
        }
        let Some(name) = image else { return Ok(()) };
        let image =
            nexus_image::load(name, cache).map_err(|error| unloadable(name, &error, dashes))?;
        users::admit(&image.facts.account).map_err(|cause| {
            PlaceError::Asked(format!("{dashes}image {}: {cause}", name.display()))
        })?;
        self.container.image = Some(Arc::new(image));
        self.image_name = Some(name.to_owned());
        Ok(())
    }
}

fn unloadable(name: &Path, error: &anyhow::Error, dashes: &str) -> PlaceError {
    let what = format!("cannot unpack {} into the image cache", name.display());
    let asked = || PlaceError::Asked(format!("{dashes}image {}: {error:#}", name.display()));
    failure::host_fault_in(what, error).map_or_else(asked, PlaceError::Host)
}

pub fn workdir(text: &str) -> Result<PathBuf, String> {
    let folder = paths::normalise(Path::new(text));
    let is_the_kernels = |own: &&str| folder.starts_with(own);
    if !folder.is_absolute() || ["/proc", "/dev", "/sys"].iter().any(is_the_kernels) {
        let advice =
            "give an absolute path in the environment, such as /app, outside /proc, /dev and /sys";
        return Err(advice.to_owned());
    }
    Ok(folder)
}

pub fn multiplied(time: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
