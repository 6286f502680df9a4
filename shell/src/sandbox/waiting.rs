//! The slow effects that have begun, and the one loop that waits for them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Capabilities, Perform, broken_rule};
use crate::deadline::Deadline;
use crate::effects::waiting::{PendingId, Wait};
use crate::failure::{Cause, Failure};

/// Dropping it ends the effect.
pub trait SlowEffect: Any + Send {
    /// The descriptors whose becoming readable may mean progress.
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// How long until it must be advanced, even with nothing to read.
    fn time_left(&self) -> Duration {
        Duration::MAX
    }

    /// Takes in what has arrived, without blocking, and says whether the effect is done.
    fn advance(&mut self) -> bool;
}

#[derive(Default)]
pub struct Waiting {
    effects: BTreeMap<PendingId, Box<dyn SlowEffect>>,
    /// In the order of completion.
    done: VecDeque<PendingId>,
    last_id: PendingId,
}

impl Waiting {
    /// Begins an effect, unless `max` of its type are in flight. `what` names them in the error.
    pub fn begin<T: SlowEffect>(
        &mut self,
        max: usize,
        what: &str,
        begin: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<PendingId, Failure> {
        if self.all::<T>().count() >= max {
            return Err(Failure::new(
                Cause::SizeLimit,
                format!("{max} {what} may run at once, at most"),
            ));
        }
        // The journal's limit ends a run long before the ids do.
        self.last_id.0 += 1;
        self.effects.insert(self.last_id, Box::new(begin()?));
        Ok(self.last_id)
    }

    /// Those of this type that have begun, and whose results are not yet taken.
    pub fn all<T: SlowEffect>(&self) -> impl Iterator<Item = &T> {
        self.effects
            .values()
            .filter_map(|effect| (&**effect as &dyn Any).downcast_ref())
    }

    /// Gives up an effect that is done, for its result.
    pub fn take<T: SlowEffect>(&mut self, id: PendingId) -> Result<T, Failure> {
        if !self.done.contains(&id) {
            return Err(broken_rule("asked for a result without waiting for it"));
        }
        let effect = self
            .release(id)
            .and_then(|effect| (effect as Box<dyn Any>).downcast().ok());
        effect
            .map(|effect| *effect)
            .ok_or_else(|| broken_rule("asked for the wrong kind of result"))
    }

    pub fn release(&mut self, id: PendingId) -> Option<Box<dyn SlowEffect>> {
        self.done.retain(|done| *done != id);
        self.effects.remove(&id)
    }

    /// Every effect is advanced on every round, awaited or not. So each meets its own timeout, and
    /// a noisy one cannot starve the rest.
    fn wait(&mut self, among: &[PendingId], deadline: &Deadline) -> Result<PendingId, Failure> {
        if among.is_empty() {
            return Err(broken_rule("waited for nothing"));
        }
        loop {
            if let Some(first) = self.done.iter().find(|id| among.contains(id)) {
                return Ok(*first);
            }
            let mut running: Vec<_> = self
                .effects
                .iter_mut()
                .filter(|(id, _)| !self.done.contains(id))
                .collect();
            let patience = running
                .iter()
                .map(|(_, effect)| effect.time_left())
                .fold(deadline.next_slice()?, Duration::min);
            let sources = running.iter().flat_map(|(_, effect)| effect.sources());
            let mut sources: Vec<_> = sources
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
                .collect();
            // An interrupted or failed poll only means that we look a little early.
            let _ = rustix::event::poll(&mut sources, Timespec::try_from(patience).ok().as_ref());
            for (id, effect) in &mut running {
                if effect.advance() {
                    self.done.push_back(**id);
                }
            }
        }
    }
}

impl Perform for Wait {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        // So the file is current whenever there is time to look at it.
        capabilities.journal.flush()?;
        self.among.sort_unstable();
        self.among.dedup();
        capabilities
            .waiting
            .wait(&self.among, &capabilities.deadline)
    }
}
