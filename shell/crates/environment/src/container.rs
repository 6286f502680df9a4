//! One container: the files and processes that an agent's tools and its checks share. Nothing of it
//! exists until one of them needs it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::{Cause, Deadline, Failure, failure, scratch};
use nexus_container::protocol::{Descriptor, Fake, Phase, Purpose, Request};
use nexus_container::{Quota, confinement};
use nexus_grants::Grants;
use nexus_record::connections::{self, Connection};
use nexus_record::effects::commands::Tier;
use nexus_record::{Occupant, RunFolder};
use serde::de::DeserializeOwned;

use crate::blueprint::{Blueprint, CurrentPhase};
use crate::connection::Init;
use crate::copy::Origin;
use crate::filling::{self, boot_failure};
use crate::namespaces::Namespaces;
use crate::observed::Observed;
use crate::spec::{Actor, ContainerSpec, Isolation};
use crate::support::{self, Finding};
use crate::view::{HostView, Opened, open_beneath};
use crate::workspace::Workspace;
use crate::{disk, host_plan, in_place, layout};

const CANNOT_START: &str = "cannot start the environment";
/// The time allowed for what the init process does at once, and for copies, which a case's limits bound.
pub const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Container {
    /// First, so that its processes end before its folder goes.
    state: State,
    /// The tier, or `None` until something needs one.
    tier: Option<Tier>,
    /// Whether its files are still as they began. A probe of the tier changes none.
    pub(crate) is_pristine: bool,
    /// The operator's folder, once it has been read in place.
    original: Option<Dir>,
    pub(crate) phase: CurrentPhase,
    pub(crate) blueprint: Blueprint,
    /// Warnings for whoever runs in it to pass on.
    pub warnings: Vec<String>,
    /// What [`Self::observe`] has found.
    pub observed: Observed,
}

/// A container only ever moves down this list.
enum State {
    /// Nothing exists.
    Planned,
    /// The workspace was copied into the run's folder at this time, and only file tools work there.
    Copied(SystemTime, Dir),
    /// Commands run there too, under Landlock or unconfined, by this init process.
    OnHost(SystemTime, Option<Arc<Init>>),
    InNamespaces(Box<Namespaces>),
}

impl Container {
    pub fn new(grants: Arc<Grants>, mut spec: ContainerSpec, folder: Arc<RunFolder>) -> Self {
        let view = HostView::new(grants, &spec, Some(folder.shared_folder().to_owned()));
        let actor = spec
            .first_actor
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        Self {
            state: State::Planned,
            tier: None,
            is_pristine: true,
            original: None,
            phase: CurrentPhase {
                actor,
                checks_folder: None,
            },
            observed: Observed::of_image(&spec),
            blueprint: Blueprint {
                spec,
                view,
                folder,
                volumes: None,
                disk_of_others: 0,
                beside: None,
            },
            warnings: Vec::new(),
        }
    }

    pub fn spec(&self) -> &ContainerSpec {
        &self.blueprint.spec
    }

    pub fn view(&self) -> &HostView {
        &self.blueprint.view
    }

    pub fn view_mut(&mut self) -> &mut HostView {
        &mut self.blueprint.view
    }

    pub fn tier(&self) -> Option<Tier> {
        self.tier
    }

    pub(crate) fn is_planned(&self) -> bool {
        matches!(self.state, State::Planned)
    }

    pub(crate) fn namespaces(&self) -> Option<&Namespaces> {
        match &self.state {
            State::InNamespaces(namespaces) => Some(namespaces),
            _ => None,
        }
    }

    pub(crate) fn namespaces_mut(&mut self) -> Option<&mut Namespaces> {
        match &mut self.state {
            State::InNamespaces(namespaces) => Some(namespaces),
            _ => None,
        }
    }

    /// When the workspace was first ready for the agent, if it has been.
    pub(crate) fn filled_at(&self) -> Option<SystemTime> {
        match self.state {
            State::Planned => None,
            State::Copied(filled_at, _) | State::OnHost(filled_at, _) => Some(filled_at),
            State::InNamespaces(ref namespaces) => Some(namespaces.filled_at),
        }
    }

    /// The inner error says why commands cannot run on this machine, and what to do about it.
    pub fn choose_tier(&mut self, deadline: Deadline) -> Result<Result<Tier, String>, Failure> {
        match self.tier {
            Some(tier) => Ok(Ok(tier)),
            None => self.settle_tier(support::known(self.spec()), deadline),
        }
    }

    /// Starts a new container now, whatever others have shown, and gives its tier as
    /// [`Self::choose_tier`] does.
    pub fn start(&mut self, deadline: Deadline) -> Result<Result<Tier, String>, Failure> {
        self.settle_tier(None, deadline)
    }

    fn settle_tier(
        &mut self,
        known: Option<Finding>,
        deadline: Deadline,
    ) -> Result<Result<Tier, String>, Failure> {
        let landlock = || {
            confinement::support().map(|_| Tier::Landlock).map_err(|cause| {
                format!("commands cannot be confined here: {cause}. Run `nexus doctor`, or pass --allow-all if you trust the config")
            })
        };
        let tier = match self.spec().isolation {
            _ if self.blueprint.is_unconfined() => Ok(Tier::Unconfined),
            Isolation::Landlock => landlock(),
            isolation => {
                let asked = (isolation == Isolation::Namespaces).then_some("--isolation");
                let finding = known.map_or_else(|| self.probe_namespaces(deadline), Ok)?;
                match (
                    finding,
                    self.blueprint.flag_that_needs_namespaces().or(asked),
                ) {
                    (Ok(_), _) => Ok(Tier::Namespaces),
                    (Err(_), None) => landlock(),
                    (Err(cause), Some(flag)) => Err(format!(
                        "{flag} needs namespaces, and they could not be set up: {cause}. `nexus doctor` names the fix, if this machine is the cause"
                    )),
                }
            }
        };
        match &tier {
            Ok(tier) => tracing::debug!(?tier, "chose how commands are confined"),
            Err(cause) => tracing::debug!("commands cannot be confined: {cause}"),
        }
        self.tier = tier.as_ref().ok().copied();
        Ok(tier)
    }

    /// Tries namespaces. Some systems create a namespace and then deny its use, so the probe is a whole
    /// start. It then serves this container.
    pub fn probe_namespaces(&mut self, deadline: Deadline) -> Result<Finding, Failure> {
        let started = match self.new_namespaces(deadline) {
            Ok(namespaces) => Ok(namespaces),
            // From `clone`, this is how a limit of no namespaces shows.
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                Err("the limit on namespaces is reached".to_owned())
            }
            Err(error) if failure::is_exhaustion(&error) => {
                return Err(Failure::host_fault(CANNOT_START, &error));
            }
            Err(error) => {
                Failure::check_host(CANNOT_START, &error).map(|()| Err(error.to_string()))?
            }
        };
        let found = started.as_ref().map(|it| it.support).map_err(String::clone);
        let finding = support::note(self.spec(), found);
        match (started, &finding) {
            (Ok(namespaces), Ok(_)) => self.state = State::InNamespaces(namespaces.into()),
            (Err(cause), _) => tracing::debug!("cannot set up namespaces: {cause}"),
            _ => {}
        }
        Ok(finding)
    }

    fn new_namespaces(&mut self, deadline: Deadline) -> io::Result<Namespaces> {
        Namespaces::start(
            &self.blueprint,
            &self.phase.actor,
            self.filled_at(),
            &mut self.warnings,
            deadline,
        )
    }

    /// The init process, which is started unless it is running. Outside namespaces a command may be
    /// able to kill it, and the next then gets a new one.
    pub fn init(&mut self, deadline: Deadline) -> Result<Arc<Init>, Failure> {
        self.is_pristine = false;
        let tier = self
            .choose_tier(deadline)?
            .map_err(|cause| boot_failure(&cause))?;
        let started = match &self.state {
            State::InNamespaces(namespaces) => Ok(Arc::clone(&namespaces.init)),
            State::OnHost(_, Some(init)) if !init.is_dead() => Ok(Arc::clone(init)),
            _ if tier == Tier::Namespaces => self.new_namespaces(deadline).map(|namespaces| {
                let init = Arc::clone(&namespaces.init);
                self.state = State::InNamespaces(namespaces.into());
                init
            }),
            _ => self.start_on_host(tier, deadline),
        };
        started.map_err(|error| Failure::host_fault(CANNOT_START, &error))
    }

    fn start_on_host(&mut self, tier: Tier, deadline: Deadline) -> io::Result<Arc<Init>> {
        if let State::OnHost(_, dead) = &mut self.state {
            *dead = None;
        }
        let init = Arc::new(Init::spawn(None, None)?);
        self.blueprint
            .create_write_grants(&self.phase.actor, &mut self.warnings);
        self.copy_workspace_to_host(deadline)?;
        init.begin(
            &host_plan::plan(&self.blueprint, tier, &mut self.warnings)?,
            deadline,
        )?;
        if let Some(filled_at) = self.filled_at() {
            self.state = State::OnHost(filled_at, Some(Arc::clone(&init)));
        }
        Ok(init)
    }

    /// Makes the workspace for tools that work on the host, unless there is one, and gives its path.
    pub(crate) fn copy_workspace_to_host(&mut self, deadline: Deadline) -> io::Result<PathBuf> {
        let (Blueprint { spec, view, .. }, path) =
            (&self.blueprint, self.blueprint.host_workspace());
        if self.is_planned() {
            self.blueprint.folder.open_to(Occupant::FileTools)?;
            let folder = Dir::open_ambient_dir(&path, ambient_authority())?;
            if let Some(source) = spec.workspace.as_ref().map(Workspace::path) {
                let origin = Origin::Operator {
                    hidden: view.hidden_in(source),
                    owner: None,
                    deadline,
                };
                filling::copy_in(source, &folder, origin, None, &mut self.warnings)
                    .inspect_err(|_| scratch::remove(&path))?;
            }
            filling::lay_over(&folder, &spec.files, None, || None)?;
            self.is_pristine = false;
            self.state = State::Copied(SystemTime::now(), folder);
        }
        Ok(path)
    }

    /// Opens a file of the operator's folder itself, while a copy would be no different. `None`
    /// leaves the path to the copy, where a link that leads out may mean something else.
    pub(crate) fn read_in_place(
        &mut self,
        path: &Path,
        purpose: Purpose,
    ) -> Option<io::Result<Opened>> {
        let Blueprint { spec, view, .. } = &self.blueprint;
        let folder = spec.workspace.as_ref().filter(|_| self.is_pristine)?.path();
        if self.original.is_none()
            && spec.files.is_empty()
            && !spec.copies_workspace
            && self.blueprint.flag_that_needs_namespaces().is_none()
            && view.hidden_in(folder).is_empty()
        {
            self.original = Dir::open_ambient_dir(folder, ambient_authority()).ok();
        }
        in_place::open(self.original.as_ref()?, path, purpose)
    }

    /// Opens a file that lies plainly in the copy, while no command can have moved that.
    pub(crate) fn open_in_copy(&self, path: &Path, purpose: Purpose) -> Option<io::Result<File>> {
        match &self.state {
            State::Copied(_, folder) => Some(open_beneath(folder, path, purpose)),
            _ => None,
        }
    }

    /// Gives it to the agent, or to a task's own commands.
    pub fn act_as(&mut self, actor: Actor) -> Result<(), Failure> {
        self.enter(actor, false, &[]).map(drop)
    }

    /// Begins a phase, and gives the `private` folders that only it sees, by their paths.
    pub(crate) fn enter(
        &mut self,
        actor: Actor,
        is_checking: bool,
        private: &[&Path],
    ) -> Result<BTreeMap<Descriptor, OwnedFd>, Failure> {
        let deadline = Deadline::after(TIMEOUT);
        let init = self.init(deadline)?;
        for exit in self.namespaces().iter().flat_map(|it| &it.exits) {
            exit.narrow_to(&actor.hosts);
        }
        let user = self.blueprint.user(&actor);
        let private = private.iter().map(PathBuf::from).collect();
        self.phase = CurrentPhase {
            actor,
            checks_folder: None,
        };
        let begun = init.begin(
            &Request::Enter(Phase {
                user,
                is_checking,
                private,
            }),
            deadline,
        );
        Ok(begun
            .map_err(|error| self.blame("cannot begin the next phase", error))?
            .1)
    }

    /// Adds to the variables of this phase's commands.
    pub fn export(&mut self, variables: BTreeMap<String, String>) {
        self.phase.actor.variables.extend(variables);
    }

    /// Takes note of what has happened since the last call, as this phase's doing. Gives the new
    /// connections.
    pub fn observe(&mut self, phase: connections::Phase) -> &[Connection] {
        let (Observed { connections, fakes }, is_task) =
            (&mut self.observed, self.blueprint.spec.is_task);
        let known = connections.len();
        if let State::InNamespaces(namespaces) = &mut self.state {
            let Namespaces { exits, init, .. } = &mut **namespaces;
            connections.extend(exits.iter_mut().flat_map(|it| it.take_connections(phase)));
            // A command may have read a key from a granted file.
            let secrets = LazyCell::new(|| self.blueprint.view.grants.secrets());
            let names = connections[known..]
                .iter_mut()
                .flat_map(|it| &mut it.destination.name);
            names.for_each(|name| *name = secrets.scrub(name).into_owned());
            if is_task
                && let Ok((new, _)) =
                    init.ask::<Vec<Fake>>(&Request::TakeFakes, Deadline::after(TIMEOUT))
            {
                fakes.extend(new.into_iter().map(|fake| (phase, fake)));
            }
        }
        &connections[known..]
    }

    /// The end of what was written to the container's log.
    pub fn log(&self) -> String {
        let text: String = self.ask(&Request::ReadLog).unwrap_or_default();
        self.view().grants.secrets().scrub(&text).into_owned()
    }

    /// Whether anything runs in it.
    pub fn has_processes(&self) -> bool {
        self.ask(&Request::HasProcesses).unwrap_or(false)
    }

    /// Asks its init process, if it has one.
    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let init = match &self.state {
            State::InNamespaces(namespaces) => &namespaces.init,
            State::OnHost(_, Some(init)) => init,
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(init.ask(request, Deadline::after(TIMEOUT))?.0)
    }

    /// Says whose fault an error is. Under namespaces the files are the agent's to fill or to wreck, so
    /// only a lack of something else is the host's fault.
    pub fn blame(&self, what: &str, error: io::Error) -> Failure {
        let error = disk::blame_quota(error, self.disk_quota());
        let is_hosts = self.namespaces().is_none() || failure::is_exhaustion(&error);
        match Failure::check_host(what, &error) {
            Ok(()) if !is_hosts => Failure::new(Cause::BrokenMachine, format!("{what}: {error}")),
            _ => Failure::host_fault(what, &error),
        }
    }

    /// The quota, if that is what a full disk must mean.
    pub fn disk_quota(&self) -> Option<String> {
        let is_to_blame = self.namespaces().is_some() && !self.is_host_disk_full();
        is_to_blame.then(|| self.spec().quota_name(Quota::Disk))
    }

    /// Whether a host disk that commands write to is full, which is no fault of theirs.
    pub(crate) fn is_host_disk_full(&self) -> bool {
        if self.namespaces().is_some() {
            let is_own_doing = || self.ask(&Request::IsOverPolledQuota).unwrap_or(false);
            return self.blueprint.is_host_disk_full() && !is_own_doing();
        }
        let mut writable = self
            .view()
            .grants
            .write
            .iter()
            .chain([&self.blueprint.folder.path]);
        writable.any(|folder| disk::is_full(folder))
    }

    /// Where commands start, under namespaces.
    pub fn workdir(&self) -> PathBuf {
        let running = self.namespaces().map(|it| it.places.workdir.clone());
        running.unwrap_or_else(|| layout::places(&self.blueprint).workdir)
    }
}
