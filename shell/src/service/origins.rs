//! The provenance of a request's run.

use std::collections::BTreeMap;
use std::path::Path;

use crate::failure::{Cause, Failure};
use crate::journal::Journal;
use crate::paths;
use crate::provenance::{ImageId, Provenance, Reader, Scope, Source};
use crate::run::{Settings, Trace};
use crate::task::Task;

pub struct Origins {
    pub reader: Reader,
    /// Set in a batch that may be resumed.
    pub notes_files: bool,
}

impl Origins {
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            notes_files: false,
        }
    }

    /// The workspace, the tests and the image that the request or else the flags name.
    pub fn places(&self, task: &Task, settings: &Settings) -> Result<Provenance, Failure> {
        let read = || {
            let own = places_of(task, |path| self.reader.fresh_source(path))?;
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
            .map(|lines| self.reader.named_in(&lines, trace))
            .unwrap_or_default()
    }

    /// What a resumed batch must find unchanged, beside its flags.
    pub fn files_to_note(&self, task: &Task, trace: &Trace) -> Option<Provenance> {
        if !self.notes_files {
            return None;
        }
        let mut files =
            places_of(task, |path| self.reader.condensed_source(path)).unwrap_or_default();
        let image = task
            .extras
            .as_ref()
            .and_then(|extras| extras.image.as_ref());
        files.image = image.map(|name| ImageId {
            path: Some(name.clone()),
            digest: trace.environment.image_digest(),
        });
        files.named = self.named_by(trace);
        // A pipe cannot be read again.
        let config = task
            .config_path
            .as_ref()
            .filter(|path| paths::expand_home(path).is_file());
        files.named.extend(config.and_then(|path| {
            Some((
                path.clone(),
                self.reader.source(path.as_ref(), Scope::Config).ok()?,
            ))
        }));
        (files != Provenance::default()).then(|| files.condensed())
    }
}

/// The workspace and the tests that the request itself names.
fn places_of(
    task: &Task,
    read: impl Fn(&Path) -> anyhow::Result<Source>,
) -> anyhow::Result<Provenance> {
    let (extras, read) = (task.extras.as_deref(), |name: Option<&String>| {
        name.map(|name| read(name.as_ref())).transpose()
    });
    Ok(Provenance {
        workspace: read(extras.and_then(|it| it.workspace.as_ref()))?,
        tests: read(extras.and_then(|it| it.tests.as_ref()))?,
        ..Provenance::default()
    })
}
