//! The provenance of a request's run.

use std::path::Path;

use nexus_base::{Cause, Failure, paths};
use nexus_host::{FinishedRun, Settings};
use nexus_record::RunInput;

use crate::provenance::{ImageId, Provenance, Reader, Scope, Source};
use crate::record::TrialRecord;

pub struct Origins {
    pub reader: Reader,
    /// Whether it is in a batch that may be resumed.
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
    pub fn places(&self, input: &RunInput, settings: &Settings) -> Result<Provenance, Failure> {
        let read = || {
            let own = places_of(input, |path| self.reader.fresh_source(path))?;
            let of_flag = settings
                .container
                .workspace
                .as_ref()
                .filter(|_| own.workspace.is_none());
            let of_flag = of_flag
                .map(|workspace| self.reader.source(workspace.path(), Scope::Tree))
                .transpose()?;
            let image = match input
                .extras
                .as_ref()
                .and_then(|extras| extras.image.as_ref())
            {
                // A replay has loaded none.
                Some(name) if settings.container.image.is_none() => {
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
    pub fn of_run(
        &self,
        places: Provenance,
        record: &TrialRecord,
        run: &FinishedRun,
        settings: &Settings,
    ) -> Provenance {
        let Provenance { flags, grants, .. } = Provenance::of_flags(settings);
        Provenance {
            config: run
                .config
                .as_deref()
                .and_then(|text| Reader::config(text).ok()?),
            named: record.named_files(&self.reader),
            flags,
            grants,
            ..places
        }
    }

    /// What a resumed batch must find unchanged, beside its flags.
    pub fn files_to_note(&self, record: &TrialRecord, run: &FinishedRun) -> Option<Provenance> {
        let input = &*run.input;
        if !self.notes_files {
            return None;
        }
        let mut files =
            places_of(input, |path| self.reader.condensed_source(path)).unwrap_or_default();
        let image = input
            .extras
            .as_ref()
            .and_then(|extras| extras.image.as_ref());
        files.image = image.map(|name| ImageId {
            path: Some(name.clone()),
            ..run.image.as_deref().map(ImageId::of).unwrap_or_default()
        });
        files.named = record.named_files(&self.reader);
        // A pipe cannot be read again.
        let config = input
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
    input: &RunInput,
    read: impl Fn(&Path) -> anyhow::Result<Source>,
) -> anyhow::Result<Provenance> {
    let (extras, read) = (input.extras.as_deref(), |name: Option<&String>| {
        name.map(|name| read(name.as_ref())).transpose()
    });
    Ok(Provenance {
        workspace: read(extras.and_then(|it| it.workspace.as_ref()))?,
        tests: read(extras.and_then(|it| it.tests.as_ref()))?,
        ..Provenance::default()
    })
}
