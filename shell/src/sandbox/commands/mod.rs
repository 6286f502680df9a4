//! Runs commands. Each has a keeper: our own binary in a hidden mode, which confines the command
//! and ends all its descendants when it exits or when the shell hangs up, even by dying.

mod capture;
#[cfg_attr(not(target_os = "linux"), path = "unconfinable.rs")]
pub mod confinement;
mod job;
mod keeper;
mod orphans;
#[cfg(target_os = "linux")]
mod seccomp;
mod spec;

use std::time::Duration;

pub use keeper::{KEEPER_MODE, keep};
use rustix::event::{PollFd, PollFlags, Timespec};
pub use spec::Spec;

use self::job::Job;
use crate::deadline::Deadline;
use crate::wasm::wit::commands::{Ending, Finished};
use crate::wire::{ErrorCode, Failure};

const MAX_RUNNING: usize = 64;

#[derive(Default)]
pub struct Commands {
    running: Vec<(u32, Job)>,
    stillborn: Vec<Finished>,
    started: u32,
}

impl Commands {
    /// A command that cannot start is reported by [`Self::wait`], like any other.
    pub fn start(&mut self, spec: Result<Spec, String>, timeout: Duration) -> Result<u32, Failure> {
        if self.running.len() + self.stillborn.len() == MAX_RUNNING {
            return Err(Failure::new(
                ErrorCode::RunFailed,
                format!("{MAX_RUNNING} commands may run at once, at most"),
            ));
        }
        self.started = self.started.wrapping_add(1);
        let id = self.started;
        match spec.and_then(|spec| {
            Job::start(&spec, timeout).map_err(|error| format!("cannot start the command: {error}"))
        }) {
            Ok(job) => self.running.push((id, job)),
            Err(cause) => {
                self.stillborn.push(Finished {
                    job: id,
                    stdout: String::new(),
                    stderr: String::new(),
                    ending: Ending::NotStarted(cause),
                });
            }
        }
        Ok(id)
    }

    /// The next command to end, or `None` if none was started.
    pub fn wait(&mut self, deadline: &Deadline) -> Result<Option<Finished>, Failure> {
        while self.stillborn.is_empty() && !self.running.is_empty() {
            let slice = self
                .running
                .iter()
                .map(|(_, job)| job.time_left())
                .fold(deadline.next_slice()?, Duration::min);
            let sources = self.running.iter().flat_map(|(_, job)| job.sources());
            let mut sources: Vec<_> = sources
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
                .collect();
            // An interrupted or failed poll only means that we look a little early.
            let _ = rustix::event::poll(&mut sources, Timespec::try_from(slice).ok().as_ref());
            // Every job is read on every round, so that a noisy one cannot starve the rest.
            let ended: Vec<_> = self
                .running
                .iter_mut()
                .map(|(_, job)| job.advance())
                .collect();
            if let Some(index) = ended.iter().position(|ended| *ended) {
                let (id, job) = self.running.remove(index);
                return Ok(Some(job.finish(id)));
            }
        }
        Ok(self.stillborn.pop())
    }
}

impl Drop for Commands {
    /// Tells every keeper first, so that they clean up side by side.
    fn drop(&mut self) {
        self.running.iter_mut().for_each(|(_, job)| job.hang_up());
    }
}
