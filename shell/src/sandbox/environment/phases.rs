//! A graded run passes through phases: perhaps a task's set-up, then the agent, then the checks.
//! Each has a user, variables and hosts of its own. Checks also have folders that no other sees.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use glob::Pattern;

use super::copy::{Copier, Origin};
use super::host::{HOME_FOLDER, TEMP_FOLDER};
use super::proxy::Hosts;
use super::{Environment, workspace};
use crate::deadline::Deadline;
use crate::failure::{self, Cause, Failure};
use crate::image::{Account, Image};
use crate::sandbox::keeper::protocol::{Opening, Phase, Purpose, Request};
use crate::scratch;

pub const TESTS: &str = "/tests";
/// Holds the checks' own home and temp folder, where there is no image.
pub const CHECKS: &str = "/sandbox/checks";
/// The same in a session's folder, with the tests in it too.
pub const CHECKS_FOLDER: &str = "checks";
const TESTS_VARIABLE: &str = "NEXUS_TESTS";
/// For what the keeper does at once, and for copies, which a case's limits bound.
const PATIENCE: Duration = Duration::from_secs(600);

/// Who runs the commands of a phase. The default is what the operator's flags give.
#[derive(Clone, Default)]
pub struct Actor {
    /// In place of the image's user.
    pub account: Option<Account>,
    pub variables: BTreeMap<String, String>,
    pub hosts: Hosts,
}

impl Actor {
    pub(super) fn account_in<'a>(&'a self, image: &'a Image) -> &'a Account {
        self.account.as_ref().unwrap_or(&image.facts.account)
    }
}

/// What only checks see, beside their own home and temp folder.
#[derive(Default)]
pub struct Hidden<'a> {
    /// Copied into one folder, each over the last.
    pub tests: &'a [Dir],
    /// Begins empty. It needs namespaces.
    pub results: Option<&'a Path>,
}

struct HiddenFolders {
    tests: Option<Dir>,
    results: Option<Dir>,
}

impl Environment {
    /// Readies it for phases, of which the first is this actor's. It must not have started.
    pub fn plan_phases(&mut self, first: Actor) {
        self.has_phases = true;
        self.set_actor(first);
    }

    /// Gives the environment to the agent, or to a task's own commands.
    pub fn act_as(&mut self, actor: Actor) -> Result<(), Failure> {
        self.set_actor(actor);
        self.checks_folder = None;
        self.enter(false, Vec::new()).map(drop)
    }

    /// Whatever the agent left running goes on, and can reach nothing that is `hidden`. Gives
    /// the folder of results.
    pub fn begin_checks(&mut self, actor: Actor, hidden: &Hidden) -> Result<Option<Dir>, Failure> {
        self.keeper(Deadline::after(PATIENCE))?;
        self.set_actor(actor);
        let folders = if self.namespaces().is_some() {
            self.hide_in_mounts(hidden)
        } else {
            self.hide_in_session(hidden)
        };
        let failed = |error| self.blame("cannot set up the checks", error);
        let folders = folders.map_err(failed)?;
        if let Some(tests) = &folders.tests {
            let copy = |source| self.copy(source, tests);
            hidden.tests.iter().try_for_each(copy).map_err(failed)?;
        }
        Ok(folders.results)
    }

    /// Under namespaces the files are the agent's to fill or to wreck, so only a lack of something
    /// else is the host's fault.
    fn blame(&self, what: &str, error: io::Error) -> Failure {
        let error = self.blame_disk_quota(error);
        let is_hosts = self.namespaces().is_none() || failure::is_exhaustion(&error);
        match Failure::check_host(what, &error) {
            Ok(()) if !is_hosts => Failure::new(Cause::BrokenMachine, format!("{what}: {error}")),
            _ => Failure::host_fault(what, &error),
        }
    }

    fn hide_in_mounts(&mut self, hidden: &Hidden) -> io::Result<HiddenFolders> {
        let places = [
            (!hidden.tests.is_empty()).then_some(Path::new(TESTS)),
            hidden.results,
            self.policy.image.is_none().then_some(Path::new(CHECKS)),
        ];
        let private = places.iter().flatten().map(PathBuf::from).collect();
        let mut mounted = self.enter(true, private)?.into_iter();
        let [tests, results, own] = places.map(|place| place.and_then(|_| mounted.next()));
        if let Some(own) = own {
            self.settle_checks_in(&own, CHECKS.into())?;
        }
        if let Some(tests) = &tests {
            self.announce_tests(TESTS.as_ref());
            // As the image has them, since the agent may have changed its own.
            if let Some(of_image) = self.folder_of_image(TESTS.as_ref()) {
                self.copy(&of_image, tests)?;
            }
        }
        Ok(HiddenFolders { tests, results })
    }

    fn hide_in_session(&mut self, hidden: &Hidden) -> io::Result<HiddenFolders> {
        let path = self.session.join(CHECKS_FOLDER);
        let own = Dir::open_ambient_dir(&path, ambient_authority())?;
        self.enter(true, Vec::new())?;
        let mut tests = None;
        if !hidden.tests.is_empty() {
            own.create_dir("tests")?;
            self.announce_tests(&path.join("tests"));
            tests = Some(own.open_dir("tests")?);
        }
        self.settle_checks_in(&own, path)?;
        Ok(HiddenFolders {
            tests,
            results: None,
        })
    }

    fn settle_checks_in(&mut self, folder: &Dir, path: PathBuf) -> io::Result<()> {
        self.checks_folder = Some(path);
        [HOME_FOLDER, TEMP_FOLDER]
            .iter()
            .try_for_each(|name| folder.create_dir(name))
    }

    fn announce_tests(&mut self, path: &Path) {
        let variables = &mut self.actor.variables;
        variables.insert(TESTS_VARIABLE.to_owned(), path.display().to_string());
    }

    fn set_actor(&mut self, actor: Actor) {
        self.hosts.set(actor.hosts.clone());
        self.actor = actor;
    }

    fn enter(&mut self, is_checking: bool, private: Vec<PathBuf>) -> Result<Vec<Dir>, Failure> {
        let deadline = Deadline::after(PATIENCE);
        self.forget_dead_keeper();
        let keeper = self.keeper(deadline)?;
        let phase = Phase {
            user: self.user(),
            is_checking,
            private,
        };
        let (_, folders) = keeper
            .send(&Request::Enter(phase), &[], deadline)
            .and_then(|()| keeper.await_ready(deadline))
            .map_err(|error| self.blame("cannot begin the next phase", error))?;
        Ok(folders.into_iter().map(Dir::from).collect())
    }

    /// A folder in the namespaces, which is created if it is missing.
    pub fn folder_to_fill(&mut self, path: &Path) -> io::Result<Dir> {
        self.open_anywhere(path, Purpose::Upload)
    }

    /// Makes a folder in the namespaces that any user may write.
    pub fn share_folder(&mut self, path: &Path) -> io::Result<()> {
        open_to_all(&self.folder_to_fill(path)?)
    }

    /// A folder in the namespaces, as they now are.
    pub(super) fn folder_to_read(&mut self, path: &Path) -> io::Result<Dir> {
        self.open_anywhere(path, Purpose::List)
    }

    fn open_anywhere(&mut self, path: &Path, purpose: Purpose) -> io::Result<Dir> {
        let deadline = Deadline::after(PATIENCE);
        let opening = Opening {
            path: path.to_owned(),
            purpose,
            within: vec!["/".into()],
        };
        Ok(self.keeper(deadline)?.open(opening, deadline)?.into())
    }

    /// Copies a folder's contents, for this phase's user to own.
    pub fn copy(&self, source: &Dir, target: &Dir) -> io::Result<()> {
        let origin = Origin::Operator {
            hidden: Vec::new(),
            owner: workspace::owner_on_host(&self.user()),
            deadline: Deadline::after(PATIENCE),
        };
        Copier::new(origin, target).copy(source)
    }

    /// Puts what is at this path in the same place in another environment, if anything is there.
    pub fn hand_over(
        &mut self,
        path: &Path,
        excluded: &[Pattern],
        other: &mut Self,
    ) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("the root folder cannot be copied"));
        };
        let source = self.folder_to_read(parent);
        let Ok((found, source)) =
            source.and_then(|source| Ok((source.symlink_metadata(name)?, source)))
        else {
            return Ok(());
        };
        let target = found
            .is_dir()
            .then(|| other.folder_to_fill(path))
            .transpose()?;
        target.iter().try_for_each(scratch::empty)?;
        Copier::new(Origin::Agent, &other.folder_to_fill(parent)?).copy_artifact(
            &source,
            name.as_ref(),
            excluded,
        )?;
        target.iter().try_for_each(open_to_all)
    }

    /// Where commands start, under namespaces.
    pub fn workdir(&self) -> PathBuf {
        match self.namespaces() {
            Some((_, places)) => places.workdir.clone(),
            None => self.places().workdir,
        }
    }

    pub(super) fn folder_of_image(&self, path: &Path) -> Option<Dir> {
        let root = Dir::open_ambient_dir(&self.policy.image.as_ref()?.root, ambient_authority());
        root.ok()?
            .open_dir(Path::new(".").join(path.strip_prefix("/").ok()?))
            .ok()
    }
}

fn open_to_all(folder: &Dir) -> io::Result<()> {
    folder.set_permissions(".", Permissions::from_mode(0o777))
}
