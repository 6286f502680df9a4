//! The plan for commands that run on the host's own file system: under Landlock, or unconfined.

use std::io;
use std::path::{Path, PathBuf};

use super::phases::CHECKS_FOLDER;
use super::{Environment, system};
use crate::deadline::Deadline;
use crate::effects::commands::Tier;
use crate::sandbox::WORKSPACE_FOLDER;
use crate::sandbox::keeper::protocol::{Access, Confinement, Plan};

pub const HOME_FOLDER: &str = "home";
pub const TEMP_FOLDER: &str = "tmp";
const STATE_FOLDER: &str = "shell";

impl Environment {
    /// The folders of the session that are the agent's. A dry run has none.
    pub(super) fn own_host_folders(&self) -> Vec<PathBuf> {
        let folders =
            [WORKSPACE_FOLDER, HOME_FOLDER, TEMP_FOLDER].map(|name| self.session.join(name));
        folders
            .into_iter()
            .filter(|folder| folder.is_absolute())
            .collect()
    }

    pub(super) fn host_plan(&mut self, tier: Tier, deadline: Deadline) -> io::Result<Plan> {
        self.make_host_workspace(deadline)?;
        let state_folder = self.session.join(STATE_FOLDER);
        let own: Vec<_> = self
            .own_host_folders()
            .into_iter()
            .chain([state_folder.clone()])
            .collect();
        let checks_folder = self.has_phases.then(|| self.session.join(CHECKS_FOLDER));
        own.iter()
            .chain(&checks_folder)
            .try_for_each(std::fs::create_dir_all)?;
        let confinement = if tier == Tier::Landlock {
            Confinement::Landlock(self.access(own, checks_folder))
        } else {
            Confinement::None
        };
        Ok(Plan {
            confinement,
            quotas: self.policy.quotas,
            state_folder,
        })
    }

    fn access(&mut self, own: Vec<PathBuf>, checks_folder: Option<PathBuf>) -> Access {
        let settings = system::ACCOUNTS
            .iter()
            .chain(&system::RESOLVER)
            .map(PathBuf::from)
            .chain(system::maven_settings());
        let mut access = Access {
            system: system::entries()
                .iter()
                .map(|(path, _)| path.clone())
                .chain(settings)
                .collect(),
            list: Vec::new(),
            read: Vec::new(),
            write: [own, self.policy.write.clone()].concat(),
            network: self.policy.command_net,
            checks_folder,
        };
        for grant in &self.policy.read {
            let (suite, shown) = self.policy.hidden.suite_under(grant).unzip();
            let whole = Some(grant).filter(|grant| suite != Some(grant));
            for path in whole.into_iter().chain(shown.into_iter().flatten()) {
                self.grant_around_hidden(path, &mut access);
            }
        }
        for grant in &self.policy.write {
            let exposed = self
                .hidden_in(grant)
                .into_iter()
                .map(|hidden| grant.join(hidden))
                .find(|hidden| *hidden != self.session);
            self.warnings.extend(exposed.map(|exposed| {
                format!("Landlock cannot hide {} inside --allow-write {}, so commands can reach it; move it, or narrow the grant", exposed.display(), grant.display())
            }));
        }
        access
    }

    /// Landlock has no rule that takes something away, so all else in the folder is granted singly.
    fn grant_around_hidden(&self, path: &Path, access: &mut Access) {
        let hidden = self.hidden_in(path);
        if hidden.is_empty() {
            return access.read.push(path.to_owned());
        }
        access.list.push(path.to_owned());
        let entries = path.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !hidden.contains(&entry.file_name().into())) {
            self.grant_around_hidden(&entry.path(), access);
        }
    }
}
