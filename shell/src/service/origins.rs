//! The provenance of a request's run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use crate::failure::{Cause, Failure};
use crate::journal::Journal;
use crate::paths;
use crate::provenance::{ImageId, Provenance, Reader, Scope, Source};
use crate::run::{Settings, Trace};
use crate::task::{Extras, Task};

pub struct Origins {
    pub reader: Reader,
    /// In a batch that may be resumed, the folders and images of requests that are noted so far.
    noted: Option<Mutex<BTreeSet<String>>>,
}

impl Origins {
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            noted: None,
        }
    }

    pub fn noting_files(reader: Reader) -> Self {
        Self {
            reader,
            noted: Some(Mutex::default()),
        }
    }

    /// The workspace, the tests and the image that the request or else the flags name.
    pub fn places(&self, task: &Task, settings: &Settings) -> Result<Provenance, Failure> {
        let read = || {
            let own = self.places_of(task.extras.as_deref(), |_| true)?;
            let of_flag = settings
                .workspace
                .as_ref()
                .filter(|_| own.workspace.is_none());
            let of_flag = of_flag
                .map(|workspace| self.reader.source(workspace.path(), Scope::Tree))
                .transpose()?;
            let image = match task
                .extras
                .as_ref()
                .and_then(|extras| extras.image.as_ref())
            {
                // A replay has loaded none.
                Some(name) if settings.policy.image.is_none() => {
                    Some(self.reader.image(&paths::expand_home(name))?)
                }
                _ => self.reader.image_of(settings)?,
            };
            anyhow::Ok(Provenance {
                workspace: own.workspace.or(of_flag),
                tests: own.tests,
                image,
                ..Provenance::default()
            })
        };
        read().map_err(|error| Failure::new(Cause::Request, format!("{error:#}")))
    }

    fn places_of(
        &self,
        extras: Option<&Extras>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> anyhow::Result<Provenance> {
        let read = |name: Option<&String>| {
            name.filter(|name| is_wanted(name))
                .map(|name| self.reader.fresh_source(name.as_ref()))
                .transpose()
        };
        Ok(Provenance {
            workspace: read(extras.and_then(|it| it.workspace.as_ref()))?,
            tests: read(extras.and_then(|it| it.tests.as_ref()))?,
            ..Provenance::default()
        })
    }

    /// All that produced a run, whose `places` were read before it.
    pub fn of_run(&self, places: Provenance, trace: &Trace, settings: &Settings) -> Provenance {
        let Provenance { flags, grants, .. } = Provenance::of_flags(settings);
        Provenance {
            config: trace
                .config
                .as_deref()
                .and_then(|text| Reader::config(text).ok()?),
            named: self.named_by(trace),
            flags,
            grants,
            ..places
        }
    }

    fn named_by(&self, trace: &Trace) -> BTreeMap<String, Source> {
        let lines = trace
            .has_named_files
            .then(|| Journal::read_lines(&trace.session.events).ok());
        lines
            .flatten()
            .map(|lines| self.reader.named_in(&lines))
            .unwrap_or_default()
    }

    /// What a resumed batch must find unchanged, beside its flags. A folder or an image is given once.
    pub fn files_to_note(&self, task: &Task, trace: &Trace) -> Option<Provenance> {
        let noted = self.noted.as_ref()?;
        let is_new = |name: &str| {
            noted
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(name.to_owned())
        };
        let mut files = self
            .places_of(task.extras.as_deref(), is_new)
            .unwrap_or_default();
        let image = task
            .extras
            .as_ref()
            .and_then(|extras| extras.image.as_ref())
            .filter(|name| is_new(name));
        files.image = image.map(|name| ImageId {
            path: Some(name.clone()),
            digest: trace.environment.image_digest(),
        });
        files.named = self.named_by(trace);
        // A pipe cannot be read again.
        if let Some(path) = task
            .config_path
            .as_ref()
            .filter(|path| paths::expand_home(path).is_file())
        {
            files
                .named
                .insert(path.clone(), Source::of_text(path, &task.config));
        }
        (files != Provenance::default()).then(|| files.condensed())
    }
}
