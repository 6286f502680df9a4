//! The slow effects that have begun, and the one loop that waits for them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};

use nexus_base::{Cause, Deadline, Failure, SlowEffect, slow};
use nexus_record::effects::waiting::PendingId;

use crate::rules::broken_rule;

#[derive(Default)]
pub struct Waiting {
    effects: BTreeMap<PendingId, Box<dyn SlowEffect>>,
    /// The effects that are over, in the order of completion.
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

    /// The effects of this type that have begun, and whose results are not yet taken.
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
    pub fn wait(&mut self, among: &[PendingId], deadline: &Deadline) -> Result<PendingId, Failure> {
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
            slow::wait_for_progress(
                &Vec::from_iter(running.iter().map(|(_, effect)| &***effect)),
                deadline.next_slice()?,
            );
            for (id, effect) in &mut running {
                if effect.advance() {
                    self.done.push_back(**id);
                }
            }
        }
    }
}
