//! Writes responses in the order of their requests, each as soon as those before it are out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use nexus_base::{lock, output, stderr};

use super::notes::{Detail, Note, Ready, Totals};
use super::out_file::OutFile;
use crate::checkpoint::Checkpoint;

/// How far each job may run ahead of a slow request. This bounds the memory that waits behind it.
const LEAD_PER_JOB: u64 = 64;

pub enum Sink {
    Stdout,
    /// A pipe or a device, from which nothing can be resumed.
    Stream(File),
    File(Box<OutFile>),
}

struct Backlog {
    /// The sink, or `None` while a job is writing. The others then leave their responses to it, and go on.
    sink: Option<Sink>,
    next: u64,
    ready: BTreeMap<u64, Ready>,
    totals: Totals,
    open: bool,
    error: Option<anyhow::Error>,
}

impl Backlog {
    fn take_next(&mut self) -> Option<Ready> {
        self.ready.remove(&self.next)
    }
}

pub struct Responses {
    state: Mutex<Backlog>,
    moved: Condvar,
    lead: u64,
    /// The file's, for the responses that cannot be written yet.
    notes: Option<Arc<Checkpoint>>,
    progress: ProgressBar,
}

impl Responses {
    pub fn new(sink: Sink, totals: Totals, jobs: usize, progress: ProgressBar) -> Self {
        let notes = match &sink {
            Sink::File(file) => Some(Arc::clone(&file.notes)),
            Sink::Stdout | Sink::Stream(_) => None,
        };
        let state = Backlog {
            sink: Some(sink),
            next: 0,
            ready: BTreeMap::new(),
            totals,
            open: true,
            error: None,
        };
        Self {
            state: Mutex::new(state),
            moved: Condvar::new(),
            lead: jobs as u64 * LEAD_PER_JOB,
            notes,
            progress,
        }
    }

    fn state(&self) -> MutexGuard<'_, Backlog> {
        lock(&self.state)
    }

    pub fn is_open(&self) -> bool {
        self.state().open
    }

    /// Keeps any further request from starting.
    pub fn close(&self) {
        self.state().open = false;
        self.moved.notify_all();
    }

    pub fn note_unreadable_input(&self, error: io::Error) {
        self.state()
            .error
            .get_or_insert(anyhow::Error::new(error).context("cannot read the input"));
    }

    /// Says whether to go on.
    pub fn wait_for_room(&self, position: u64) -> bool {
        let state = self.moved.wait_while(self.state(), |state| {
            state.open && position >= state.next + self.lead
        });
        state.unwrap_or_else(PoisonError::into_inner).open
    }

    pub fn submit(&self, position: u64, ready: Ready) {
        if let Some(notes) = self.notes.as_ref()
            && ready.tokens.input > 0
            && !ready.is_left_out()
            && position != self.state().next
        {
            // It is only a spare copy, and the response's own write reports a full disk.
            drop(notes.append(&Note::Detail(Detail::Early(ready.clone().into())).to_line()));
        }
        let mut state = self.state();
        state.ready.insert(position, ready);
        let Some(mut sink) = state.sink.take() else {
            return;
        };
        while let Some(ready) = state.take_next() {
            drop(state);
            let (tokens, failure) = (ready.tokens, ready.failure.clone());
            let written = match &mut sink {
                Sink::Stdout => output::stdout(ready.response.as_bytes()),
                Sink::Stream(stream) => output::write_all(stream, ready.response.as_bytes()),
                Sink::File(file) => file.write(ready),
            };
            state = self.state();
            if let Err(error) = written.context("cannot write a response") {
                (state.open, state.error) = (false, Some(error));
                break;
            }
            state.next += 1;
            state.totals.add(tokens, failure.is_some());
            self.progress.inc(1);
            if let Some(failure) = failure {
                // A wrong key fails every request, and nobody is watching the file.
                if state.totals.failed == 1 && !matches!(sink, Sink::Stdout) {
                    let number = state.totals.written;
                    self.progress.suspend(|| {
                        stderr::warn(format_args!(
                            "response {number} is the first to fail: {failure}"
                        ))
                    });
                }
                self.progress
                    .set_message(format!("{} failed", state.totals.failed));
            }
        }
        state.sink = Some(sink);
        drop(state);
        self.moved.notify_all();
    }

    pub fn finish(self, complete: bool) -> Result<Totals> {
        self.progress.finish_and_clear();
        let Backlog {
            sink,
            totals,
            error,
            ..
        } = self
            .state
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let closed = match sink {
            Some(Sink::File(file)) => file.close(complete && error.is_none()),
            _ => Ok(()),
        };
        error.map_or(closed, Err).map(|()| totals)
    }
}
