//! Answers one request: live, live and recorded, or from a recording.

mod config;
mod miss;
mod origins;
mod store;

use std::path::Path;
use std::sync::Arc;

use nexus_base::{Cause, Deadline, Failure, failure};
use nexus_environment::Environment;
use nexus_host::{Settings, replay};
use nexus_image::Cache;
use nexus_record::wire::{ConfigSource, Request, Response};
use nexus_record::{Keep, RunInput};

pub use self::config::{read_config, unloadable};
use self::origins::Origins;
pub use self::store::{RecordingStore, Repeat};
use crate::driver;
use crate::formats::request::{self, MAX_SEARCHED_ENTRIES};
use crate::provenance::{Provenance, Reader};
use crate::record::AgentRun;
use crate::spec::TrialSpec;

pub enum Recordings {
    None,
    Record(RecordingStore),
    Replay(RecordingStore),
}

pub struct Service {
    pub settings: Settings,
    pub recordings: Recordings,
    /// The cache for the images that requests name.
    cache: Cache,
    origins: Origins,
}

/// A response, and what its run leaves. Dropping it removes the session, so print the response first.
pub struct Answer {
    pub response: Response,
    pub environment: Option<Environment>,
    /// The files that the request names, for a batch that may be resumed.
    pub files: Option<Provenance>,
}

/// Where a request stands in its batch.
#[derive(Default)]
pub struct Position {
    pub label: Option<String>,
    pub repeat: Option<Repeat>,
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self {
            response,
            environment: None,
            files: None,
        }
    }
}

impl Service {
    pub fn new(mut settings: Settings, recordings: Recordings, cache: Cache) -> Self {
        if !matches!(recordings, Recordings::Replay(_)) {
            settings.hide(settings.keep.folder().map(Path::to_owned));
            settings.hide_outputs(MAX_SEARCHED_ENTRIES, MAX_SEARCHED_ENTRIES);
        }
        let origins = Origins::new(Reader::new(&settings, &cache));
        Self {
            settings,
            recordings,
            cache,
            origins,
        }
    }

    /// Keeps a batch's own files from its agents, and out of its provenance.
    pub fn hide(&mut self, files: &[&Path]) {
        self.settings.hide(files);
        if !matches!(self.recordings, Recordings::Replay(_)) {
            self.settings.hide_outputs(0, 0);
        }
        self.origins.reader = Reader::new(&self.settings, &self.cache);
    }

    /// Readies it for a batch that may be resumed.
    pub fn note_files(&mut self) {
        self.origins.notes_files = true;
    }

    pub fn reader(&self) -> &Reader {
        &self.origins.reader
    }

    /// Where the sessions of a process that answers many requests go, which makes them cheaper.
    pub fn keep_for_many(&self) -> Result<Keep, Failure> {
        let keep = self.settings.keep.clone();
        match self.recordings {
            Recordings::Replay(_) => Ok(keep),
            Recordings::None | Recordings::Record(_) => keep.pooled(),
        }
    }

    /// Answers a request, and never panics.
    pub fn answer(&self, request: Request, deadline: Deadline, position: Position) -> Answer {
        let (metadata, schema) = (request.metadata.clone(), request.schema());
        failure::catch_panic(|| self.try_answer(request, deadline, position))
            .flatten()
            .unwrap_or_else(|failure| Response::failed(failure, metadata).in_schema(schema).into())
    }

    fn try_answer(
        &self,
        request: Request,
        mut deadline: Deadline,
        Position { label, repeat }: Position,
    ) -> Result<Answer, Failure> {
        let Request {
            config,
            user_input,
            max_turns,
            metadata,
            extras,
        } = request;
        let (config, config_path) = match config {
            ConfigSource::Inline(text) => (config::inline_config(&text)?, None),
            ConfigSource::Path(path) => (read_config(&path, &deadline)?, Some(path)),
        };
        let _span = tracing::debug_span!("request", label).entered();
        let input = RunInput {
            config,
            config_path,
            inputs: vec![user_input],
            max_turns,
            metadata,
            overlay: true,
            label,
            extras: extras.map(Arc::new),
            ..RunInput::default()
        };
        let Recordings::Replay(store) = &self.recordings else {
            return self.answer_live(&Arc::new(input), deadline, repeat);
        };
        let named = deadline.pausing(|| self.origins.places(&input, &self.settings))?;
        let bundle = store.find(&input, &named, repeat, deadline)?;
        let settings = &self.settings;
        let harness = settings.harness.as_ref();
        Ok(replay::respond(&bundle, &input, harness, deadline, settings.ceilings)?.into())
    }

    fn answer_live(
        &self,
        input: &Arc<RunInput>,
        mut deadline: Deadline,
        repeat: Option<Repeat>,
    ) -> Result<Answer, Failure> {
        let store = match &self.recordings {
            Recordings::Record(store) => Some(store),
            _ => None,
        };
        let is_stored = store.is_some() || self.settings.keep.is_kept();
        // What a flag names is readied before the deadline starts, and so is what a request names.
        let (spec, places) = deadline.pausing(|| {
            let writable = store.map_or(Ok(()), RecordingStore::require_writable);
            writable.map_err(|error| unrecordable(&error, None))?;
            let spec = request::read(input, &self.settings, &self.cache)?;
            let places = is_stored.then(|| self.origins.places(input, &spec.settings));
            Ok::<_, Failure>((spec, places.transpose()?))
        })?;
        let mut record = driver::run(TrialSpec {
            deadline: Some(deadline),
            ..spec
        });
        request::add_findings(&mut record);

        let (mut files, mut stored) = (None, Ok(()));
        if let Some((run, live)) = record.live_runs().next() {
            let ending = run.response.error.as_ref().map(|failure| failure.cause);
            if !ending.is_some_and(Cause::is_left_out) {
                files = self.origins.files_to_note(&record, live);
            }
            if let Some(places) = places {
                let provenance = self.origins.of_run(places, &record, live, &self.settings);
                provenance.store_if_kept(live);
                // A host fault says nothing of the request.
                if let Some(store) = store.filter(|_| ending != Some(Cause::Host)) {
                    stored = store.record((&record, live, ending), &provenance, repeat);
                }
            }
        }
        let Some(AgentRun { mut response, .. }) = record.steps.pop().and_then(|step| step.run)
        else {
            let failure = record.fault.and_then(|fault| fault.downcast().ok());
            return Err(
                failure.unwrap_or_else(|| Failure::new(Cause::Internal, "the run did not begin"))
            );
        };
        if let Err(error) = stored {
            response.error = Some(unrecordable(&error, response.error.as_ref()));
        }
        Ok(Answer {
            response,
            environment: record.environment,
            files,
        })
    }
}

fn unrecordable(error: &anyhow::Error, own: Option<&Failure>) -> Failure {
    let what = format!("cannot record the run: {error}");
    let cause = error.root_cause().downcast_ref();
    let mut failure = match cause.map(|cause| Failure::check_host(&what, cause)) {
        Some(Err(fault)) => fault,
        _ => Failure::new(Cause::Setup, format!("cannot record the run: {error:#}")),
    };
    failure
        .message
        .extend(own.map(|own| format!(" (the run ended with {own})")));
    failure
}
