//! Answers one request: live, live and recorded, or from a recording.

mod brief;
mod config;

use std::path::Path;
use std::sync::Arc;

use self::brief::Brief;
pub use self::config::{read_config, unloadable};
use crate::deadline::Deadline;
use crate::failure::{self, ErrorCode, Failure};
use crate::grading::Checks;
use crate::image::Cache;
use crate::replay::RecordingStore;
use crate::run::{self, CompletedRun, Keep, Settings};
use crate::task::Task;
use crate::wire::{ConfigSource, Request, Response};

pub enum Recordings {
    None,
    Record(RecordingStore),
    Replay(RecordingStore),
}

pub struct Service {
    pub settings: Settings,
    pub recordings: Recordings,
    /// For the images that requests name.
    pub cache: Cache,
}

impl Service {
    /// Where the sessions of a process that answers many requests go, which makes them cheaper.
    pub fn keep_for_many(&self) -> Result<Keep, Failure> {
        let keep = self.settings.keep.clone();
        match self.recordings {
            Recordings::Replay(_) => Ok(keep),
            Recordings::None | Recordings::Record(_) => keep.pooled(),
        }
    }

    /// Never panics. Print the response before dropping the result, which removes the session.
    pub fn answer(
        &self,
        request: Request,
        deadline: Deadline,
        label: Option<String>,
    ) -> CompletedRun {
        let (metadata, schema) = (request.metadata.clone(), request.schema());
        failure::catch_panic(|| self.try_answer(request, deadline, label))
            .flatten()
            .unwrap_or_else(|failure| Response::failed(failure, metadata).in_schema(schema).into())
    }

    fn try_answer(
        &self,
        request: Request,
        mut deadline: Deadline,
        label: Option<String>,
    ) -> Result<CompletedRun, Failure> {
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
        if let Recordings::Replay(store) = &self.recordings {
            return Ok(store.replay(&task, deadline, &self.settings)?.into());
        }
        let (mut completed, checks) = match &task.extras {
            // An image that a flag names is unpacked before the deadline starts, and so is this one.
            Some(extras) => deadline
                .pausing(|| {
                    Brief::read(extras, task.label.as_deref(), &self.settings, &self.cache)
                })?
                .carry_out(&task, deadline),
            None => (
                run::execute(&task, &self.settings, deadline),
                Checks::default(),
            ),
        };
        let add_findings = |bundle: &Path| brief::store(&completed.response, &checks, bundle);
        let own = completed.response.error.as_ref();
        // A host fault says nothing of the request, and would displace a good recording.
        if let (Recordings::Record(store), Some(trace)) = (&self.recordings, &completed.trace)
            && !own.is_some_and(Failure::is_host_fault)
            && let Err(error) = store.record(&task, trace, add_findings)
        {
            completed.response.error = Some(unrecordable(&error, own));
            completed.response.was_stopped = false;
        }
        Ok(completed)
    }
}

fn unrecordable(error: &anyhow::Error, own: Option<&Failure>) -> Failure {
    let what = format!("cannot record the run: {error}");
    let cause = error.root_cause().downcast_ref();
    let mut failure = match cause.map(|cause| Failure::check_host(&what, cause)) {
        Some(Err(fault)) => fault,
        _ => Failure::new(
            ErrorCode::RunFailed,
            format!("cannot record the run: {error:#}"),
        ),
    };
    failure
        .message
        .extend(own.map(|own| format!(" (the run ended with {own})")));
    failure
}
