//! The folder of `--record` and `--replay`. A trial is at `<case>/<agent>[@<model>]/<epoch>/`, so
//! that agents and models can share one folder. One that left nothing to record has `<epoch>.error`
//! there. A trial that another agent of the same name displaces moves to `<agent>~<digest>/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Cause, Folder, SMALL_FILE, paths, scratch, staging, stderr};
use nexus_grants::SNAPSHOTS_FOLDER;
use nexus_trial::snapshot::stored::{self as snapshots, NewSnapshots};
use nexus_trial::{Provenance, stored};
use serde::{Deserialize, Serialize};

use super::agent::{ChosenAgent, DEFAULT_NAME};
use super::naming::model_suffix;
use super::options::RunOptions;
use crate::case::Case;

const EPOCHS_FILE: &str = "epochs";
const ERROR_EXTENSION: &str = "error";
const DISPLACED: char = '~';

pub struct TrialStore {
    pub path: PathBuf,
    agent: String,
    /// The model's name with its `@`, or empty.
    model: String,
    /// Whether the agent works on cases too, and not only on tasks.
    is_agent_given: bool,
    /// Whether a trial of another agent or model may stand in, where the flags name none.
    is_lenient: bool,
    /// The epochs of the run that records.
    pub epochs: u32,
}

/// A trial that has just been run.
pub struct NewTrial<'a> {
    pub case: &'a Case,
    pub epoch: u32,
    pub provenance: &'a Provenance,
    /// Whether it says nothing of the agent. Such a trial displaces none that does.
    pub is_left_out: bool,
    pub snapshots: Option<&'a NewSnapshots>,
    /// Writes the rest of it into a folder.
    pub write: &'a dyn Fn(&Path) -> Result<()>,
}

/// How well a stored trial suits a replay, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Fresh, and it had each limit that the command names.
    Exact,
    Fresh,
    Stale,
}

/// The content of `<epoch>.error`. Format 2 has the message alone, as plain text.
#[derive(Serialize, Deserialize)]
struct StoredError {
    cause: Cause,
    message: String,
}

impl TrialStore {
    pub fn new(path: PathBuf, options: &RunOptions, agent: &ChosenAgent, epochs: u32) -> Self {
        Self {
            path,
            epochs,
            agent: agent.name(),
            model: model_suffix(options.model.as_deref()),
            is_agent_given: agent.given_as().is_some(),
            is_lenient: !options.live,
        }
    }

    /// The folder that `--record` or `--replay` names.
    pub fn open(options: &RunOptions, agent: &ChosenAgent) -> Result<Option<Self>> {
        let Some(path) = options
            .replay
            .as_ref()
            .or(options.record.as_ref())
            .map(paths::expand_home)
        else {
            return Ok(None);
        };
        if options.live {
            staging::require_writable(&path).context("--record")?;
        }
        ensure!(
            path.is_dir(),
            "--replay: {} is not a folder; make it with --live --record",
            path.display()
        );
        Ok(Some(Self::new(
            path,
            options,
            agent,
            options.epochs.unwrap_or(1),
        )))
    }

    /// The folder of all the case's trials.
    pub fn folder_of(&self, case: &Case) -> Result<Folder> {
        Ok(Folder::open(&self.path)?.join(&case.id))
    }

    /// Gives a stored trial new tests, and has `write` give it their results.
    pub fn update(
        &self,
        case: &Case,
        trial: &Folder,
        snapshots: &NewSnapshots,
        write: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let of_case = self.path.join(&case.id);
        let _lock = snapshots::share(&of_case);
        snapshots
            .write(&trial.path(), &of_case)
            .and_then(|()| write())
    }

    /// Removes the snapshots of the case's trials that have been replaced.
    pub fn sweep(&self, case: &Case) {
        if let Err(error) = snapshots::sweep(&self.path.join(&case.id)) {
            tracing::debug!("{}: its snapshots are not swept: {error:#}", case.id);
        }
    }

    fn agent_of(&self, case: &Case) -> &str {
        if case.is_task || self.is_agent_given {
            &self.agent
        } else {
            DEFAULT_NAME
        }
    }

    /// The folder of this agent's trials of the case.
    fn home_of(&self, case: &Case) -> Result<PathBuf> {
        let of_case = self.path.join(&case.id);
        let of_agent = of_case.join([self.agent_of(case), &self.model].concat());
        staging::refuse_link(&of_case)?;
        staging::refuse_link(&of_agent).map(|()| of_agent)
    }

    /// Checks the case's folder, so that no trial is paid for that could not be stored.
    pub fn require_writable(&self, case: &Case) -> Result<()> {
        let home = self.home_of(case)?;
        let existing = home.ancestors().take(2).find(|folder| folder.exists());
        staging::require_writable(existing.unwrap_or(&self.path))
    }

    /// Says whether it did, and did not spare an earlier trial instead.
    pub fn store(&self, trial: &NewTrial) -> Result<bool> {
        let (home, mut is_stored) = (self.home_of(trial.case)?, true);
        let make_way = |place: &Path| {
            match graded_provenance(place) {
                Some(_) if trial.is_left_out => {
                    announce_sparing(trial.case, place);
                    is_stored = false;
                    return Ok(false);
                }
                Some(old) if old.agent_digest() != trial.provenance.agent_digest() => {
                    self.set_aside(&home, trial.epoch, &old)?
                }
                _ => {}
            }
            drop(fs::remove_file(place.with_extension(ERROR_EXTENSION)));
            staging::replace_json(&home.join(EPOCHS_FILE), &self.epochs).map(|()| true)
        };
        let of_case = self.path.join(&trial.case.id);
        let fill = |folder: &Path| {
            (trial.write)(folder)?;
            trial
                .snapshots
                .map_or(Ok(()), |it| it.write(folder, &of_case))
        };
        let _lock = trial.snapshots.map(|_| snapshots::share(&of_case));
        staging::replace_folder_with(&home.join(trial.epoch.to_string()), fill, make_way)?;
        Ok(is_stored)
    }

    fn set_aside(&self, home: &Path, epoch: u32, old: &Provenance) -> Result<()> {
        let mut aside = home.as_os_str().to_owned();
        aside.push(format!("{DISPLACED}{}", old.agent_digest()));
        let (aside, name) = (PathBuf::from(aside), epoch.to_string());
        staging::refuse_link(&aside)?;
        fs::create_dir_all(&aside)?;
        staging::replace_json(&aside.join(EPOCHS_FILE), &self.epochs)?;
        scratch::remove(&aside.join(&name));
        Ok(fs::rename(home.join(&name), aside.join(&name))?)
    }

    pub fn store_error(&self, case: &Case, epoch: u32, cause: Cause, message: &str) -> Result<()> {
        let home = self.home_of(case)?;
        fs::create_dir_all(&home)?;
        let (place, _lock) = (home.join(epoch.to_string()), staging::lock_folder(&home));
        if graded_provenance(&place).is_some() {
            announce_sparing(case, &place);
            return Ok(());
        }
        staging::replace_json(&home.join(EPOCHS_FILE), &self.epochs)?;
        self.withdraw(case, epoch, cause, message)
    }

    /// Has a replay give this error, whatever is stored for the epoch.
    pub fn withdraw(&self, case: &Case, epoch: u32, cause: Cause, message: &str) -> Result<()> {
        let path = self
            .home_of(case)?
            .join(format!("{epoch}.{ERROR_EXTENSION}"));
        let message = message.to_owned();
        staging::replace_json(&path, &StoredError { cause, message })
    }

    /// The case's trials. A flag that was left out matches anything, if that leaves no doubt.
    fn trials_of(&self, case: &Case) -> Result<Folder> {
        let of_case = self.folder_of(case)?;
        let (mut names, agent) = (of_case.names(), self.agent_of(case));
        names.retain(|name| !name.contains(DISPLACED) && name != SNAPSHOTS_FOLDER);
        let exact = [agent, &self.model].concat();
        let fits = |name: &&String| {
            let (by, model) = name.split_at(name.find('@').unwrap_or(name.len()));
            self.is_lenient
                && (by == agent || agent == DEFAULT_NAME && self.model.is_empty())
                && (model == self.model || self.model.is_empty())
        };
        let folder = self.path.display();
        match names.iter().filter(fits).collect::<Vec<_>>()[..] {
            _ if names.contains(&exact) => Ok(of_case.join(exact)),
            [only] => Ok(of_case.join(only)),
            _ if names.is_empty() => {
                bail!("{folder} has no recording of it; make one with --live --record {folder}")
            }
            _ => bail!(
                "{folder} has it as run by {}, and not by {exact}; pass the --oracle, --agent, --agent-program and --model that it was recorded with. If the agent's config has changed since, record it again with --live --record {folder}",
                names.join(" and ")
            ),
        }
    }

    /// The trial of the epoch, by the same agent as the first epoch's.
    pub fn find(&self, case: &Case, epoch: u32, fit: impl Fn(&Folder) -> Fit) -> Result<Folder> {
        let trials = self.trials_of(case)?;
        let prefix = format!(
            "{}{DISPLACED}",
            trials.path().file_name().unwrap_or_default().display()
        );
        let of_case = self.folder_of(case)?;
        let asides = of_case
            .names()
            .into_iter()
            .filter(|other| other.starts_with(&prefix));
        let homes: Vec<_> = [trials.clone()]
            .into_iter()
            .chain(asides.map(|other| of_case.join(other)))
            .collect();
        // The latest comes first.
        let of_epoch = |epoch: u32| {
            let name = epoch.to_string();
            let holding = homes.iter().filter(|home| home.has(&name));
            Vec::from_iter(holding.map(|home| home.join(&name)))
        };
        let freshest = |found: Vec<Folder>| match &found[..] {
            [only] => Some(only.clone()),
            _ => found.into_iter().min_by_key(&fit),
        };
        let error = format!("{epoch}.{ERROR_EXTENSION}");
        if trials.has(&error) {
            let text = trials.text(error, SMALL_FILE)?;
            let StoredError { cause, message } =
                serde_json::from_str(&text).unwrap_or(StoredError {
                    cause: Cause::Setup,
                    message: text,
                });
            return Err(cause.error(message));
        }
        let (mut found, mut remark) = (of_epoch(epoch), "");
        if let Some(first) = (epoch > 1 && !found.is_empty())
            .then(|| conditions_of(&freshest(of_epoch(1))?))
            .flatten()
        {
            found.retain(|trial| conditions_of(trial).is_none_or(|own| own == first));
            remark = " under the config, files and flags of epoch 1";
        }
        freshest(found).with_context(|| {
            format!(
                "{} lacks epoch {epoch}{remark}; record it with --live --record {}",
                trials.path().display(),
                self.path.display()
            )
        })
    }

    /// The epochs of the last run that recorded it.
    pub fn epochs_of(&self, case: &Case) -> Option<u32> {
        self.trials_of(case).ok()?.json(EPOCHS_FILE).ok()
    }
}

/// The provenance of the trial that is stored there, if that says something of its agent.
fn graded_provenance(place: &Path) -> Option<Provenance> {
    stored::graded_provenance(Folder::open(place).ok().filter(|_| !place.is_symlink())?)
}

/// What all the epochs of one run share. A resumed run may have added grants. `None` in format 2.
fn conditions_of(trial: &Folder) -> Option<String> {
    let mut provenance = stored::provenance(trial)?;
    provenance.grants.clear();
    Some(provenance.agent_digest())
}

fn announce_sparing(case: &Case, place: &Path) {
    stderr::warn(format_args!(
        "{}: this trial has no grade, so it is not recorded, and {} stands",
        case.id,
        place.display()
    ));
}
