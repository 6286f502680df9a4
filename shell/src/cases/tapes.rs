//! The folder of `--record` and `--replay`. A trial is at `<case>/<agent>[@<model>]/<epoch>/`, so
//! that agents and models can share one folder. One that left nothing to record has `<epoch>.error`
//! there, which stands in front of any earlier recording without destroying it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::agent::{Agent, DEFAULT_NAME};
use super::selection::Case;
use crate::bundle;
use crate::folder::{Folder, SMALL_FILE};

const EPOCHS_FILE: &str = "epochs";
const ERROR_EXTENSION: &str = "error";
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Tapes {
    pub path: PathBuf,
    agent: String,
    /// With its `@`, or empty.
    model: String,
    /// Of the run that records.
    epochs: u32,
}

impl Tapes {
    pub fn new(path: PathBuf, agent: &Agent, model: Option<&str>, epochs: u32) -> Self {
        let model = model.map(|model| format!("@{}", utf8_percent_encode(model, NOT_IN_A_NAME)));
        Self {
            path,
            epochs,
            agent: agent.name(),
            model: model.unwrap_or_default(),
        }
    }

    fn agent_of(&self, case: &Case) -> &str {
        if case.is_task {
            &self.agent
        } else {
            DEFAULT_NAME
        }
    }

    /// Readies the place where a trial is to be stored.
    pub fn place(&self, case: &Case, epoch: u32) -> Result<PathBuf> {
        let of_case = self.path.join(&case.id);
        let of_agent = of_case.join([self.agent_of(case), &self.model].concat());
        bundle::refuse_link(&of_case)?;
        bundle::refuse_link(&of_agent)?;
        std::fs::create_dir_all(&of_agent)
            .with_context(|| format!("cannot create {}", of_agent.display()))?;
        bundle::replace_json(&of_agent.join(EPOCHS_FILE), &self.epochs)?;
        let place = of_agent.join(epoch.to_string());
        drop(std::fs::remove_file(place.with_extension(ERROR_EXTENSION)));
        Ok(place)
    }

    pub fn store_error(&self, case: &Case, epoch: u32, cause: &str) -> Result<()> {
        bundle::replace_file(
            &self.place(case, epoch)?.with_extension(ERROR_EXTENSION),
            cause,
        )
    }

    /// The case's trials. A flag that was left out matches anything, if that leaves no doubt.
    fn trials_of(&self, case: &Case) -> Result<Folder> {
        let of_case = Folder::open(&self.path)?.join(&case.id);
        let (names, agent) = (of_case.names(), self.agent_of(case));
        let exact = [agent, &self.model].concat();
        let fits = |name: &&String| {
            let (by, model) = name.split_at(name.find('@').unwrap_or(name.len()));
            (by == agent || agent == DEFAULT_NAME && self.model.is_empty())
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
                "{folder} has it as run by {}, and not by {exact}; pass the --oracle, --agent and --model that it was recorded with. If the agent's config has changed since, record it again with --live --record {folder}",
                names.join(" and ")
            ),
        }
    }

    pub fn find(&self, case: &Case, epoch: u32) -> Result<Folder> {
        let (trials, name) = (self.trials_of(case)?, epoch.to_string());
        let error = format!("{name}.{ERROR_EXTENSION}");
        if trials.has(&error) {
            bail!(trials.text(error, SMALL_FILE)?);
        }
        ensure!(
            trials.dir(&name)?.is_some(),
            "{} lacks epoch {epoch}; record it with --live --record {} --epochs {epoch}",
            trials.path().display(),
            self.path.display()
        );
        Ok(trials.join(name))
    }

    /// Of the last run that recorded it.
    pub fn epochs_of(&self, case: &Case) -> Option<u32> {
        self.trials_of(case).ok()?.json(EPOCHS_FILE).ok()
    }
}
