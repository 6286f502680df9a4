//! Answers one request: live, live and recorded, or from a recording.

use std::fs::File;

use crate::deadline::Deadline;
use crate::failure::{self, ErrorCode, Failure};
use crate::replay::RecordingStore;
use crate::run::{self, CompletedRun, Keep, Settings};
use crate::task::Task;
use crate::wire::{ConfigSource, MAX_CONFIG_BYTES, Request, Response};
use crate::{paths, text};

pub enum Recordings {
    None,
    Record(RecordingStore),
    Replay(RecordingStore),
}

pub struct Service {
    pub settings: Settings,
    pub recordings: Recordings,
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
        let metadata = request.metadata.clone();
        failure::catch_panic(|| self.try_answer(request, deadline, label))
            .flatten()
            .unwrap_or_else(|failure| Response::failed(failure, metadata).into())
    }

    fn try_answer(
        &self,
        request: Request,
        deadline: Deadline,
        label: Option<String>,
    ) -> Result<CompletedRun, Failure> {
        let Request {
            config,
            user_input,
            max_turns,
            metadata,
        } = request;
        let (config, config_path) = match config {
            ConfigSource::Inline(text) => (inline_config(&text)?, None),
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
            ..Task::default()
        };
        if let Recordings::Replay(store) = &self.recordings {
            return Ok(store
                .replay(&task, deadline, self.settings.ceilings)?
                .into());
        }
        let mut completed = run::execute(&task, &self.settings, deadline);
        let own = completed.response.error.as_ref();
        // A host fault says nothing of the request, and would displace a good recording.
        if let (Recordings::Record(store), Some(trace)) = (&self.recordings, &completed.trace)
            && !own.is_some_and(Failure::is_host_fault)
            && let Err(error) = store.record(&task, trace)
        {
            completed.response.error = Some(unrecordable(&error, own));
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

pub fn unloadable(cause: &str) -> Failure {
    Failure::new(ErrorCode::ConfigLoad, format!("config load: {cause}"))
}

fn inline_config(text: &str) -> Result<String, Failure> {
    if text.len() > MAX_CONFIG_BYTES {
        return Err(unloadable(&format!(
            "config_inline is over the limit of {} MiB",
            MAX_CONFIG_BYTES >> 20
        )));
    }
    Ok(text::unix_lines(text))
}

pub fn read_config(name: &str, deadline: &Deadline) -> Result<String, Failure> {
    let path = paths::expand_home(name);
    let is_regular = path.is_file();
    let read = move || text::read(File::open(path)?, MAX_CONFIG_BYTES);
    // Opening a pipe blocks until someone writes to it.
    let read = if is_regular {
        read()
    } else {
        deadline.race(read)?
    };
    read.map(|text| text::unix_lines(&text)).or_else(|error| {
        let what = format!("cannot read {name}");
        Failure::check_host(&what, &error)?;
        Err(unloadable(&format!("{what}: {error}")))
    })
}
