//! Hands the requests out to the jobs, each with its position.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use nexus_base::{Failure, SLICE, lock, signals};

use super::input::{Input, InputLine};
use super::responses::Responses;

pub struct Queue(Mutex<Source>);

enum Source {
    /// The jobs read it themselves. A thread that did would take a CPU from one at every request.
    File(Box<dyn Iterator<Item = (u64, io::Result<InputLine>)> + Send>),
    /// A pipe. Nothing can interrupt a read of it, so a detached thread does that.
    Stream(Receiver<(u64, io::Result<InputLine>)>),
}

impl Queue {
    /// A queue in which those to run `again` come first.
    pub fn new(again: Vec<InputLine>, input: Input, jobs: usize) -> Result<Self, Failure> {
        let is_file = input.is_file;
        let mut entries = (0..).zip(again.into_iter().map(Ok).chain(input));
        if is_file {
            return Ok(Self(Mutex::new(Source::File(Box::new(entries)))));
        }
        let (sender, receiver) = mpsc::sync_channel(jobs.min(16));
        std::thread::Builder::new()
            .spawn(move || entries.try_for_each(|entry| sender.send(entry)))
            .map_err(|error| Failure::host_fault("cannot start a thread", &error))?;
        Ok(Self(Mutex::new(Source::Stream(receiver))))
    }

    /// The next request, or `None` once there is no reason to wait for one.
    pub fn take(&self, responses: &Responses) -> Option<(u64, InputLine)> {
        let mut source = lock(&self.0);
        while signals::caught().is_none() && responses.is_open() {
            let next = match &mut *source {
                Source::File(entries) => entries.next().ok_or(RecvTimeoutError::Disconnected),
                Source::Stream(entries) => entries.recv_timeout(SLICE),
            };
            match next {
                Ok((position, Ok(entry))) => return Some((position, entry)),
                Ok((_, Err(error))) => responses.note_unreadable_input(error),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        None
    }
}
