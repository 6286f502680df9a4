//! Answers one request: live, live and recorded, or from a recording.

mod brief;
mod config;
mod origins;

use std::path::Path;
use std::sync::Arc;

use self::brief::Brief;
pub use self::config::{read_config, unloadable};
use self::origins::Origins;
use crate::deadline::Deadline;
use crate::failure::{self, Cause, Failure};
use crate::grading::Checks;
use crate::image::Cache;
use crate::provenance::{Provenance, Reader};
use crate::replay::{self, RecordingStore, Repeat};
use crate::run::{self, CompletedRun, Keep, Settings, Trace};
use crate::task::Task;
use crate::wire::{ConfigSource, Request, Response};

/// How far a request looks for earlier outputs in a workspace or a grant, at a cost of some milliseconds.
const MAX_SEARCHED_ENTRIES: usize = 10_000;

pub enum Recordings {
    None,
    Record(RecordingStore),
    Replay(RecordingStore),
}

pub struct Service {
    pub settings: Settings,
    pub recordings: Recordings,
    /// For the images that requests name.
    cache: Cache,
    origins: Origins,
}

/// Dropping it removes the session, so print the response first.
pub struct Answer {
    pub response: Response,
    pub trace: Option<Trace>,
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
            trace: None,
            files: None,
        }
    }
}

impl Service {
    pub fn new(mut settings: Settings, recordings: Recordings, cache: Cache) -> Self {
        if !matches!(recordings, Recordings::Replay(_)) {
            settings.hide(settings.keep.folder().map(Path::to_owned));
            settings.hide_traces(MAX_SEARCHED_ENTRIES, MAX_SEARCHED_ENTRIES);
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
            self.settings.hide_traces(0, 0);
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

    /// Never panics.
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
        let task = Task {
            config,
            config_path,
            inputs: vec![user_input],
            max_turns,
            metadata,
            overlay: true,
            label,
            extras: extras.map(Arc::new),
            ..Task::default()
        };
        let Recordings::Replay(store) = &self.recordings else {
            return self.answer_live(&task, deadline, repeat);
        };
        let named = deadline.pausing(|| self.origins.places(&task, &self.settings))?;
        let (bundle, settings) = (store.find(&task, &named, repeat, deadline)?, &self.settings);
        Ok(replay::respond(
            &bundle,
            &task,
            settings.harness.as_ref(),
            deadline,
            settings.ceilings,
        )?
        .into())
    }

    fn answer_live(
        &self,
        task: &Task,
        mut deadline: Deadline,
        repeat: Option<Repeat>,
    ) -> Result<Answer, Failure> {
        let store = match &self.recordings {
            Recordings::Record(store) => Some(store),
            _ => None,
        };
        let is_stored = store.is_some() || self.settings.keep.is_kept();
        // What a flag names is readied before the deadline starts, and so is what a request names.
        let (brief, places) = deadline.pausing(|| {
            store
                .map(RecordingStore::require_writable)
                .transpose()
                .map_err(|error| unrecordable(&error, None))?;
            let read =
                |extras| Brief::read(extras, task.label.as_deref(), &self.settings, &self.cache);
            let brief = task.extras.as_deref().map(read).transpose()?;
            let settings = brief.as_ref().map_or(&self.settings, Brief::settings);
            let places = is_stored
                .then(|| self.origins.places(task, settings))
                .transpose()?;
            Ok::<_, Failure>((brief, places))
        })?;
        let (
            CompletedRun {
                mut response,
                trace,
            },
            checks,
        ) = match brief {
            Some(brief) => brief.carry_out(task, deadline),
            None => (
                run::execute(task, &self.settings, deadline),
                Checks::default(),
            ),
        };
        let ending = response.error.as_ref().map(|failure| failure.cause);
        let graded = trace
            .as_ref()
            .filter(|_| !ending.is_some_and(Cause::is_left_out));
        let files = graded.and_then(|trace| self.origins.files_to_note(task, trace));
        if let Some((trace, places)) = trace.as_ref().zip(places) {
            let provenance = self.origins.of_run(places, trace, &self.settings);
            provenance.store_if_kept(trace);
            let add_findings = |bundle: &Path| brief::store(&response, &checks, bundle);
            // A host fault says nothing of the request.
            if let Some(store) = store.filter(|_| ending != Some(Cause::Host))
                && let Err(error) =
                    store.record((task, trace, ending), &provenance, repeat, add_findings)
            {
                response.error = Some(unrecordable(&error, response.error.as_ref()));
            }
        }
        Ok(Answer {
            response,
            trace,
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
