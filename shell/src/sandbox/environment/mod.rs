//! A run's one environment: the files and processes that its tools and its checks share. Nothing
//! of it exists until one of them needs it.

mod changes;
mod connection;
mod copy;
mod description;
mod given;
mod host;
mod layout;
mod paths;
mod phases;
mod proxy;
mod system;
mod variables;
mod workspace;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use self::connection::Keeper;
use self::layout::Places;
pub use self::paths::{Opened, Root, open_granted};
pub use self::phases::{Actor, Hidden};
pub use self::proxy::Hosts;
use self::proxy::{CurrentHosts, Proxy};
pub use self::workspace::Workspace;
use super::confinement::CpuLease;
use super::keeper::protocol::{Confinement, Plan, User};
use super::policy::Probed;
use super::{Isolation, Policy, confinement};
use crate::deadline::Deadline;
use crate::effects::commands::Tier;
use crate::failure::{self, Cause, Failure};

const CANNOT_START: &str = "cannot start the environment";

#[derive(Default)]
pub struct Environment {
    pub(super) policy: Arc<Policy>,
    /// The session's folder. A dry run has none, and this is empty.
    pub(super) session: PathBuf,
    /// The host folders that the config has opened.
    pub(super) roots: Vec<Root>,
    /// For the sandbox to report.
    pub(super) warnings: Vec<String>,
    /// The folder that holds this session, and others like it.
    sessions_folder: PathBuf,
    workspace: Option<Workspace>,
    /// The operator's folder, while it is read in place.
    original: Option<cap_std::fs::Dir>,
    /// A request's files, which are laid over the workspace.
    given: BTreeMap<PathBuf, String>,
    /// When the workspace was first ready for the agent.
    filled_at: Option<SystemTime>,
    has_host_workspace: bool,
    has_phases: bool,
    actor: Actor,
    /// The actor's, for the proxy.
    hosts: CurrentHosts,
    /// While checks run with a home and a temp folder of their own, the folder that holds those.
    checks_folder: Option<PathBuf>,
    cpus: Option<CpuLease>,
    tier: Option<Tier>,
    starting: Option<Starting>,
    running: Option<Running>,
}

/// A keeper that has its plan for namespaces, and has yet to answer.
struct Starting {
    keeper: Keeper,
    places: Places,
}

struct Running {
    keeper: Arc<Keeper>,
    /// Only under namespaces.
    places: Option<Places>,
    _proxy: Option<Proxy>,
}

impl Environment {
    pub fn new(
        policy: &Arc<Policy>,
        session: &Path,
        sessions_folder: &Path,
        workspace: Option<Workspace>,
    ) -> Self {
        Self {
            policy: Arc::clone(policy),
            session: session.to_owned(),
            sessions_folder: sessions_folder.to_owned(),
            workspace,
            ..Self::default()
        }
    }

    /// Leaves in its place one that has not started, and that knows only the policy and the tier.
    pub fn take(&mut self) -> Self {
        let blank = Self {
            policy: Arc::clone(&self.policy),
            tier: self.tier,
            ..Self::default()
        };
        std::mem::replace(self, blank)
    }

    /// Lets another agent's session go on in the same namespaces. Only its limits may differ.
    pub fn pass_to(&mut self, session: &Path, policy: &Arc<Policy>) {
        self.policy = Arc::clone(policy);
        session.clone_into(&mut self.session);
        self.roots.clear();
    }

    /// `None` if the run has needed none.
    pub fn tier(&self) -> Option<Tier> {
        self.tier
    }

    pub fn image_digest(&self) -> Option<String> {
        self.policy
            .image
            .as_ref()
            .map(|image| image.facts.digest.clone())
    }

    /// The inner error says why commands cannot run on this machine, and what to do about it.
    pub fn choose_tier(&mut self, deadline: Deadline) -> Result<Result<Tier, String>, Failure> {
        let policy = Arc::clone(&self.policy);
        let landlock = || {
            confinement::support().map(|_| Tier::Landlock).map_err(|cause| {
                format!("commands cannot be confined here: {cause}. Run `nexus doctor`, or pass --allow-all if you trust the config")
            })
        };
        let tier = match (self.tier, policy.isolation) {
            (Some(tier), _) => Ok(tier),
            _ if policy.is_unconfined() => Ok(Tier::Unconfined),
            (None, Isolation::Landlock) => landlock(),
            (None, isolation) => {
                let asked = (isolation == Isolation::Namespaces).then_some("--isolation");
                match (
                    self.probe_namespaces(deadline)?,
                    policy.flag_that_needs_namespaces().or(asked),
                ) {
                    (Ok(_), _) => Ok(Tier::Namespaces),
                    (Err(_), None) => landlock(),
                    (Err(cause), Some(flag)) => Err(format!(
                        "{flag} needs namespaces, and they could not be set up: {cause}. `nexus doctor` names the fix, if this machine is the cause"
                    )),
                }
            }
        };
        self.tier = tier.as_ref().ok().copied();
        Ok(tier)
    }

    /// Lets the trial of namespaces, if one is due, run while the engine boots.
    pub fn expect_commands(&mut self, deadline: Deadline) {
        let policy = &self.policy;
        // Under `--allow-all`, the plan depends on the folders that the config opens.
        if policy.probe.get().is_none()
            && self.running.is_none()
            && policy.isolation != Isolation::Landlock
            && !policy.allow_all
        {
            self.starting = self.begin_namespaces(deadline).ok();
        }
    }

    /// Some systems create a namespace and then deny its use, so the trial is a whole start. It
    /// then serves this run.
    pub fn probe_namespaces(
        &mut self,
        deadline: Deadline,
    ) -> Result<Result<Probed, String>, Failure> {
        if let Some(known) = self.policy.probe.get() {
            return Ok(known.clone());
        }
        let found = match self.start_namespaces(deadline) {
            Ok(probed) => Ok(probed),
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
        let known = self.policy.probe.get_or_init(|| found).clone();
        if known.is_err() {
            self.running = None;
        }
        Ok(known)
    }

    /// Starts the environment, unless it is running.
    pub(super) fn keeper(&mut self, deadline: Deadline) -> Result<Arc<Keeper>, Failure> {
        loop {
            if let Some(running) = &self.running {
                return Ok(Arc::clone(&running.keeper));
            }
            let started = match self
                .choose_tier(deadline)?
                .map_err(|cause| boot_failure(&cause))?
            {
                _ if self.running.is_some() => Ok(()),
                Tier::Namespaces => self.start_namespaces(deadline).map(drop),
                tier => self.start_on_host(tier, deadline),
            };
            started.map_err(|error| Failure::host_fault(CANNOT_START, &error))?;
        }
    }

    /// Begins to end every process, so that other cleaning can go on meanwhile. Dropping waits for that.
    pub fn interrupt(&mut self) {
        self.running.take_if(|running| running.places.is_none());
        self.running
            .iter()
            .for_each(|running| running.keeper.kill());
    }

    /// Outside namespaces, a command may be able to kill its keeper. The next one gets a new one.
    pub(super) fn forget_dead_keeper(&mut self) {
        self.running
            .take_if(|running| running.places.is_none() && running.keeper.is_dead());
    }

    fn begin_namespaces(&mut self, deadline: Deadline) -> io::Result<Starting> {
        // First, so that it loads while the plan is made.
        let keeper = Keeper::spawn(Some(self.network()))?;
        let lease = |count| CpuLease::take(keeper.pid, count);
        self.cpus = self.policy.cpus.map(lease).transpose()?;
        self.create_write_grants();
        let places = self.places();
        let layout = self.layout(&places);
        confinement::map_ids(keeper.pid, &layout.user).map_err(|error| {
            if failure::is_exhaustion(&error) {
                error
            } else {
                io::Error::other(format!("cannot map the user: {error}"))
            }
        })?;

        let plan = Plan {
            confinement: Confinement::Namespaces(layout),
            quotas: self.policy.quotas,
            state_folder: layout::STATE_FOLDER.into(),
        };
        keeper
            .send(&plan, &[], deadline)
            .map(|()| Starting { keeper, places })
    }

    fn start_namespaces(&mut self, deadline: Deadline) -> io::Result<Probed> {
        let Starting { keeper, places } = self
            .starting
            .take()
            .map_or_else(|| self.begin_namespaces(deadline), Ok)?;
        let (ready, gifts) = keeper.await_ready(deadline)?;
        for grant in self
            .policy
            .path_grants(false)
            .filter(|grant| layout::is_own_place(grant))
        {
            self.warnings.push(format!("the grant of {} has no effect, since the run has its own; grant single devices, or use --isolation landlock", grant.display()));
        }
        let mut gifts = gifts.into_iter();
        if let Some(folder) = gifts.next().filter(|_| !ready.shows_workspace) {
            self.fill_workspace(folder, &self.user(), deadline)?;
        }
        let proxy = gifts
            .next()
            .map(|listener| {
                Proxy::start(
                    listener.into(),
                    Arc::clone(&self.policy),
                    self.hosts.clone(),
                )
            })
            .transpose()?;
        self.running = Some(Running {
            keeper: Arc::new(keeper),
            places: Some(places),
            _proxy: proxy,
        });
        self.lay_given_in_namespaces()?;
        Ok(Probed {
            has_unix_sockets: ready.has_unix_sockets,
        })
    }

    fn start_on_host(&mut self, tier: Tier, deadline: Deadline) -> io::Result<()> {
        let keeper = Keeper::spawn(None)?;
        self.create_write_grants();
        keeper.send(&self.host_plan(tier, deadline)?, &[], deadline)?;
        keeper.await_ready(deadline)?;
        self.running = Some(Running {
            keeper: Arc::new(keeper),
            places: None,
            _proxy: None,
        });
        Ok(())
    }

    /// The kernel can only grant what exists.
    fn create_write_grants(&mut self) {
        let is_as_resolved = |grant: &Path| crate::paths::resolve(grant) == grant;
        for grant in self
            .policy
            .write
            .iter()
            .filter(|grant| !grant.exists() && is_as_resolved(grant))
        {
            if let Err(error) = create_folder_for(&self.user(), grant) {
                self.warnings.push(format!(
                    "--allow-write: cannot create {}: {error}",
                    grant.display()
                ));
            }
        }
    }

    /// What no agent may see inside this host folder, relative to it.
    pub(super) fn hidden_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut hidden = self.policy.hidden.inside(folder);
        let sessions = self.sessions_folder.strip_prefix(folder).ok();
        let is_listed = |sessions: &&Path| {
            *sessions == Path::new("") || hidden.iter().any(|other| sessions.starts_with(other))
        };
        hidden.extend(
            sessions
                .filter(|sessions| !is_listed(sessions))
                .map(Path::to_owned),
        );
        hidden
    }
}

fn boot_failure(cause: &str) -> Failure {
    Failure::new(Cause::Config, format!("engine boot: {cause}"))
}

fn create_folder_for(user: &User, path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)?;
    if let Some((uid, gid)) = workspace::owner_on_host(user) {
        std::os::unix::fs::lchown(path, Some(uid), Some(gid))?;
    }
    Ok(())
}
